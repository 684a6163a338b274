--- `airlock session discard`
local common = require("cli.session.common")
local output = require("cli.output")
local terminal = require("base.terminal")

local M = { summary = "Throw away a session's changes, or all that an ended one has left" }

local EPILOG = [[
The session then sees the workspace's version of those paths. Without a path, a live session loses every
change and its background jobs, and goes on. Of a session that has ended, nothing is then left, not even a
commit to undo.]]

---@param parser table
function M.define(parser)
  parser:epilog(EPILOG)
  parser:argument("id", common.ID_HELP)
  parser:argument("path", "Only these files or directories, relative to the workspace."):args("*")
  common.define_workspace(parser)
  parser:flag("--json", "Print the server's whole answer.")
end

---@param answer table
---@return string
local function describe(answer)
  if answer.removed then
    return "Discarded all that the session had left.\n"
  elseif answer.discarded_count == 0 then
    return "Nothing to discard.\n"
  end
  return ("Discarded the changes to %s:\n"):format(terminal.count(answer.discarded_count, "path"))
    .. common.listing(answer.discarded, {}, answer.discarded_count)
end

---@param server cli.Client
---@param options table
function M.run(server, options)
  local fields =
    { paths = common.selected_paths(options.path), workspace = common.workspace(options.workspace) }
  local path = common.path(server, options.id) .. "/discard"
  local answer = server:request("POST", path, next(fields) and fields or nil):json()
  output.write(options.json and output.json_line(answer) or describe(answer))
  common.mention_unchanged(not options.json and answer.unchanged or {})
end

return M
