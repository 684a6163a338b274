--- `airlock session list`
local common = require("host.cli.session.common")

local M = { summary = "List the sessions" }

local ROW = "%-36s  %-6s  %-20s  %-7s  %s"

---@param parser table
function M.define(parser)
  parser:flag("--json", "Print the list as JSON.")
end

---@param session table
---@return string
local function row(session)
  local workspace = session.workspace
  local last_run = session.last_run_at:gsub("%.%d+", "")
  local path = workspace.path:gsub("%c", "?")
  return ROW:format(session.session_id, session.status, last_run, workspace.mode, path)
end

---@param server cli.Client
---@param options table
function M.run(server, options)
  local sessions = common.sessions(server)
  if options.json then
    return common.print_json({ sessions = sessions })
  end
  common.print(ROW:format("ID", "STATUS", "LAST RUN", "MODE", "WORKSPACE"))
  for _, session in ipairs(sessions) do
    common.print(row(session))
  end
end

return M
