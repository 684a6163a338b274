--- Tools run outside the sandbox. A program calls this one as tools.stock.lookup(sku="bolt").
local ON_HAND = { bolt = 120, nut = 80 }

---@type table<string, tools.Definition>
local M = {}

M.lookup = {
  description = "How many of an item are on hand.",
  params = { sku = { type = "string", required = true } },
  run = function(_, params)
    if not ON_HAND[params.sku] then
      return nil, "there is no item '" .. params.sku .. "'"
    end
    return { sku = params.sku, on_hand = ON_HAND[params.sku] }
  end,
}

M.reserve = {
  description = "Set some of an item aside for the calling user.",
  params = {
    sku = { type = "string", required = true },
    count = { type = "integer", min = 1, default = 1 },
  },
  grants = { "stock:reserve" },
  run = function(ctx, params)
    local reserved = (ctx.kv.get(params.sku) or 0) + params.count
    assert(ctx.kv.set(params.sku, reserved))
    return { user = ctx.identity.user, reserved = reserved }
  end,
}

return M
