--- `airlock session list`
local common = require("host.cli.session.common")
local output = require("host.cli.output")
local terminal = require("host.terminal")

local M = { summary = "List the sessions" }

local ROW = "%-36s  %-8s  %-20s  %-7s  %s\n"

---@param parser table
function M.define(parser)
  parser:flag("--json", "Print the list as JSON.")
end

---@param session table
---@return string
local function row(session)
  local workspace = session.workspace
  local last_run = session.last_run_at:gsub("%.%d+", "")
  local path = terminal.printable_line(workspace.path)
  return ROW:format(session.session_id, session.status, last_run, workspace.mode, path)
end

---@param upper table
---@return string
local function retained_row(upper)
  local path = terminal.printable_line(upper.workspace)
  local expiry = upper.expires_at and (" (until %s)"):format((upper.expires_at:gsub("%.%d+", ""))) or ""
  return ROW:format(upper.session_id, "retained", "-", "overlay", path .. expiry)
end

---@param server cli.Client
---@param options table
function M.run(server, options)
  local sessions, retained = common.sessions(server)
  if options.json then
    return output.write(output.json_line({ sessions = sessions, retained = retained[1] and retained }))
  end
  output.write(ROW:format("ID", "STATUS", "LAST RUN", "MODE", "WORKSPACE"))
  for _, session in ipairs(sessions) do
    output.write(row(session))
  end
  for _, upper in ipairs(retained) do
    output.write(retained_row(upper))
  end
end

return M
