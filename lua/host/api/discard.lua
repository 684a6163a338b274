--- The route that throws changes away.
local json = require("host.json")
local orders = require("host.served.order")

local M = {}

local FIELDS = {}

---@param context api.Context
---@return api.Route[]
function M.routes(context)
  local sessions = context.sessions

  local function discard(request)
    local id, body = request.params.id, request:json()
    -- A misspelt field would discard more than the caller meant to, so none may be unknown.
    if body ~= nil and body ~= json.null then
      orders.fields_of(body, FIELDS)
    end
    request.exchange:disable_timeout()
    if sessions:find(id) or not sessions:find_retained(id) then
      sessions:delete(id, "it was discarded")
    end
    if sessions:find_retained(id) then
      sessions.retention:remove(id, "discarded")
    end
    request:reply(200, { removed = true })
  end

  return { { method = "POST", path = "/v1/isolated/session/{id}/discard", handler = discard } }
end

return M
