--- `ctx.kv`: values that last, kept apart for each user. Whose they are comes from the context alone.
local json = require("base.json")
local scheduler = require("supervisor.scheduler")
local store_checks = require("supervisor.store_checks")
local user_values = require("store.user_values")

local M = {}

local MAX_KEY_BYTES = 512
local MAX_VALUE_BYTES = 1024 * 1024

---@param scope supervisor.Scope
---@return tools.Kv
function M.new(scope)
  local function perform(operation, key, text)
    if (scope.owner.user or "") == "" then
      return nil, "values are kept for each user, and the context has no request.user"
    elseif type(key) ~= "string" or #key > MAX_KEY_BYTES or key:find("%c") or not json.is_utf8(key) then
      return nil, "a key must be text of at most 512 bytes, without control characters"
    end
    return scheduler.wait(function()
      return operation(store_checks.database(scope.app), scope.owner, key, text)
    end)
  end

  local kv = {}
  function kv.get(key)
    local text, message = perform(user_values.get, key)
    if not text then
      return nil, message
    end
    return json.exact(json.decode("[" .. text .. "]", { bytes = true, max_depth = 100 }), 1)
  end
  function kv.set(key, value)
    local text, message = json.encode(value, { bytes = true, max_bytes = MAX_VALUE_BYTES })
    if not text then
      return nil, message
    end
    return perform(user_values.set, key, text)
  end
  function kv.delete(key)
    return perform(user_values.delete, key)
  end
  function kv.list(prefix)
    return perform(user_values.list, prefix or "")
  end
  return kv
end

return M
