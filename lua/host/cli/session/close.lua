--- `airlock session close`
local common = require("host.cli.session.common")

local M = { summary = "End a session and all its processes" }

---@param parser table
function M.define(parser)
  parser:argument("id", common.ID_HELP)
end

---@param server cli.Client
---@param options table
function M.run(server, options)
  server:request("DELETE", common.path(server, options.id)):json()
end

return M
