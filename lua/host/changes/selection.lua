--- Which changes a commit takes. The list is in the order of a walk, each directory before its entries.
local paced = require("host.changes.paced")

local M = {}

M.IGNORED = "git ignores it"

---@class changes.Change: policy.Change
---@field index integer the worker's name for it
---@field parent integer the index of its directory, which need not be a change
---@field was_directory boolean
---@field old_type string? what the workspace has
---@field old_mode integer?
---@field linked_to string? an earlier name of the same file
---@field conflicts boolean
---@field refusal string?
---@field fate "applied"|"skipped"|"withheld"|nil nil if it was not asked for
---@field reason string?
---@field is_partial boolean? it is withheld, but what the policy left of it is written
---@field content string? which is this
---@field repository changes.Repository? that it lies in
---@field git_path string? from there
---@field staged {ours: string?, theirs: string?}? digests, if it is git's index
---@field ignored_at string? the topmost ignored path that is it or holds it; only in a diff's scan
---@field is_expressed boolean? the diff's format can say it
---@field is_shown boolean? by a diff
---@field is_folded boolean? into a count of ignored files

---@param changes changes.Change[]
---@return table<integer, changes.Change>
local function by_index(changes)
  local found = {}
  for _, change in paced.forwards(changes) do
    found[change.index] = change
  end
  return found
end

---@param change changes.Change?
---@return boolean
local function makes_directory(change)
  return change ~= nil
    and change.change ~= "deleted"
    and change.type == "directory"
    and not change.was_directory
end

---@param change changes.Change?
---@return boolean
local function removes_directory(change)
  return change ~= nil and change.was_directory and (change.change == "deleted" or change.type ~= "directory")
end

---@param path string
---@param wanted table<string, "asked"|"found"> each that holds `path` becomes "found"
---@return boolean
local function is_wanted(path, wanted)
  ---@type string?, boolean
  local prefix, is_found = path, false
  while prefix do
    if wanted[prefix] then
      wanted[prefix], is_found = "found", true
    end
    prefix = prefix:match("^(.*)/") or prefix ~= "" and "" or nil
  end
  return is_found
end

---@param change changes.Change
---@return boolean
function M.is_written(change)
  return change.fate == "applied" or change.is_partial == true
end

---@param change changes.Change
---@param fate "skipped"|"withheld"
---@param reason string
function M.set_aside(change, fate, reason)
  change.fate, change.reason, change.is_partial = fate, reason, nil
end

--- Gives a fate to each change at or beneath `paths`, and to the new directories that lead to them.
---@param changes changes.Change[]
---@param paths string[] relative; none means all
---@param strategy string
---@return string[] unchanged those of `paths` that hold no change
function M.choose(changes, paths, strategy)
  local wanted, directories = {}, by_index(changes)
  for _, path in ipairs(paths) do
    wanted[path] = "asked"
  end
  for _, change in paced.backwards(changes) do
    if #paths == 0 or is_wanted(change.path, wanted) or change.fate then
      change.fate = "applied"
      if makes_directory(directories[change.parent]) then
        directories[change.parent].fate = "applied"
      end
      if change.refusal then
        M.set_aside(change, "withheld", change.refusal)
      elseif strategy == "skip-existing" and change.change ~= "added" then
        M.set_aside(change, "skipped", "the workspace has it already")
      end
    end
  end
  local unchanged = {}
  for _, path in ipairs(paths) do
    unchanged[#unchanged + 1] = path ~= "" and wanted[path] == "asked" and path or nil
  end
  return unchanged
end

--- Leaves out what git on the host ignores.
---@param changes changes.Change[]
---@param diff_scan changes.DiffScan
function M.skip_ignored(changes, diff_scan)
  for _, change in paced.forwards(changes) do
    if change.fate == "applied" and (diff_scan:find(change.path) or {}).ignored_at then
      M.set_aside(change, "skipped", M.IGNORED)
    end
  end
end

--- Sets aside what depends on a change that stays behind, and shares that change's fate with it.
---@param changes changes.Change[]
function M.close_over_dependencies(changes)
  local directories = by_index(changes)
  for _, change in paced.backwards(changes) do
    local directory = directories[change.parent]
    if change.fate ~= "applied" and removes_directory(directory) and directory.fate == "applied" then
      M.set_aside(directory, change.fate == "withheld" and "withheld" or "skipped", "something in it stays")
    end
  end
  for _, change in paced.forwards(changes) do
    local directory = directories[change.parent]
    if M.is_written(change) and makes_directory(directory) and directory.fate ~= "applied" then
      local fate = directory.fate == "withheld" and "withheld" or "skipped"
      M.set_aside(change, fate, "its directory is not committed")
    end
  end
end

---@param changes changes.Change[]
---@return string[]
function M.conflicts(changes)
  local paths = {}
  for _, change in paced.forwards(changes) do
    paths[#paths + 1] = change.conflicts and M.is_written(change) and change.path or nil
  end
  return paths
end

return M
