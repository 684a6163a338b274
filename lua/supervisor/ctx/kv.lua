--- `ctx.kv`: values that last, kept apart for each user. Whose they are comes from the context alone.
local json = require("base.json")
local ledger = require("supervisor.ledger")
local runner = require("supervisor.runner")
local user_values = require("store.user_values")

local M = {}

local LONGEST_KEY = 512
local MAX_VALUE_BYTES = 1024 * 1024

---@param execution supervisor.Execution
---@return tools.Kv
function M.new(execution)
  local function perform(operation, key, text)
    if (execution.owner.user or "") == "" then
      return nil, "values are kept for each user, and the context has no request.user"
    elseif type(key) ~= "string" or #key > LONGEST_KEY or key:find("%c") or not json.is_utf8(key) then
      return nil, "a key must be text of at most 512 bytes, without control characters"
    end
    return runner.wait(function()
      return operation(ledger.database(execution.app), execution.owner, key, text)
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
