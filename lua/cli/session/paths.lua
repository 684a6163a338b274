--- The paths that a session command is given, and those that it prints.
local errors = require("base.errors")
local json = require("base.json")
local terminal = require("base.terminal")

local M = {}

local MAX_PATHS_SHOWN = 20

--- Takes paths as a shell completes them.
---@param words string[]
---@return string[]?
function M.selected(words)
  local paths = {}
  for index, word in ipairs(words) do
    if not json.is_utf8(word) then
      errors.raise("usage", ("'%s' is not UTF-8; name its directory instead"):format(terminal.harmless(word)))
    end
    paths[index] = word:gsub("^%./+(.)", "%1"):gsub("([^/])/+$", "%1")
  end
  return paths[1] and paths
end

---@param paths string[]
---@param reasons table<string, string>
---@param total integer? if `paths` are not all
---@return string
function M.listing(paths, reasons, total)
  local lines = {}
  for index = 1, math.min(#paths, MAX_PATHS_SHOWN) do
    local reason = reasons[paths[index]]
    lines[index] = "  " .. terminal.harmless(paths[index] .. (reason and ": " .. reason or "")) .. "\n"
  end
  local more = (total or #paths) - #lines
  local rest = ("  and %d more; --json lists %s\n"):format(more, total and total > #paths and #paths or "all")
  return table.concat(lines) .. (more > 0 and rest or "")
end

--- A misspelt path would otherwise pass for a commit that worked.
---@param paths string[]
function M.mention_unchanged(paths)
  for _, path in ipairs(paths) do
    local message = "airlock: the session has no change at '%s'; paths start at the workspace\n"
    io.stderr:write(message:format(terminal.harmless(path)))
  end
end

return M
