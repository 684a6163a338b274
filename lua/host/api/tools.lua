--- GET /v1/tools
local contexts = require("host.execution.context")
local errors = require("base.errors")

local M = {}

---@param request api.Request
---@param name string
---@return string?
local function query(request, name)
  local value = request:query(name)
  return value ~= "" and value or nil
end

---@param context api.Context
---@return api.Route[]
function M.routes(context)
  local function describe(request)
    local portable = errors.check("bad_input", contexts.parse(query(request, "context") or "{}", "context"))
    local app, agent = query(request, "app"), query(request, "agent") or "main"
    local text = context.executions:describe_tools(app, agent, portable)
    request:reply_json(text)
  end

  return { { method = "GET", path = "/v1/tools", handler = describe } }
end

return M
