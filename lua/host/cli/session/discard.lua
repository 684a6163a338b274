--- `airlock session discard`
local common = require("host.cli.session.common")
local output = require("host.cli.output")

local M = { summary = "Throw away a session's changes, or all that an ended one has left" }

---@param parser table
function M.define(parser)
  parser:argument("id", common.ID_HELP)
  parser:flag("--json", "Print the server's whole answer.")
end

---@param server cli.Client
---@param options table
function M.run(server, options)
  local answer = server:request("POST", common.path(server, options.id) .. "/discard"):json()
  output.write(options.json and output.json_line(answer) or "Discarded all that the session had left.\n")
end

return M
