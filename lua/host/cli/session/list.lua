--- `airlock session list`
local common = require("host.cli.session.common")

local M = { summary = "List the sessions" }

local ROW = "%-36s  %-6s  %-20s  %-7s  %s"

---@param parser table
function M.define(parser)
  parser:flag("--json", "Print each session's whole state.")
end

--- The server's list says nothing of workspaces, and they are how people tell sessions apart.
---@param server cli.Client
---@param session table
local function add_state(server, session)
  local response = server:send("GET", common.path(server, session.session_id))
  local state = response:json()
  for key, value in pairs(response.status == 200 and state or {}) do
    session[key] = value
  end
end

---@param session table
---@return string
local function row(session)
  local workspace = session.workspace or {}
  local last_run = session.last_run_at:gsub("%.%d+", "")
  local path = (workspace.path or "-"):gsub("%c", "?")
  return ROW:format(session.session_id, session.status, last_run, workspace.mode or "-", path)
end

---@param server cli.Client
---@param options table
function M.run(server, options)
  local sessions = common.sessions(server)
  for _, session in ipairs(sessions) do
    add_state(server, session)
  end
  if options.json then
    return common.print_json({ sessions = sessions })
  end
  common.print(ROW:format("ID", "STATUS", "LAST RUN", "MODE", "WORKSPACE"))
  for _, session in ipairs(sessions) do
    common.print(row(session))
  end
end

return M
