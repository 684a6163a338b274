--- Values that last from one execution to the next, apart for each user.
local M = {}

local KEY = { type = "string", required = true, min = 1, max = 512 }

M.get = {
  description = "The value that this user has under a key, or the default.",
  params = { key = KEY, default = { type = "any" } },
  run = function(ctx, params)
    local value, message = ctx.kv.get(params.key)
    if value == nil and not message then
      return params.default
    end
    return value, message
  end,
}

M.set = {
  description = "Keep a value of at most 1 MiB for this user.",
  params = { key = KEY, value = { type = "any", required = true } },
  run = function(ctx, params)
    return ctx.kv.set(params.key, params.value)
  end,
}

M.delete = {
  description = "Remove a key. Returns whether it was there.",
  params = { key = KEY },
  run = function(ctx, params)
    return ctx.kv.delete(params.key)
  end,
}

M.list = {
  description = "This user's keys, sorted.",
  params = { prefix = { type = "string", default = "", max = 512 } },
  run = function(ctx, params)
    return ctx.kv.list(params.prefix)
  end,
}

return M
