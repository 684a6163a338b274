--- The git repositories that a list of changes touches. One is known by what it holds, whatever its name.
local paced = require("host.changes.paced")

local M = {}

--- Git takes a directory for a repository only if it has all of these.
local ESSENTIALS = { HEAD = true, objects = true, refs = true }

---@class changes.Repository
---@field path string relative; empty if it is the workspace itself
---@field is_new boolean? the workspace does not have it
---@field is_removed boolean? by the session
---@field changes changes.Change[] beneath it, but not beneath another that it holds
---@field refs changes.Refs? what the commit does to them, if anything

---@class changes.GitLayout
---@field repositories changes.Repository[]
---@field checkouts string[] relative directories with an entry named .git, on either side

---@param path string
---@return string directory, string name
local function split(path)
  local directory, name = path:match("^(.*)/([^/]*)$")
  return directory or "", name or path
end

---@param changes changes.Change[]
---@param found table<string, changes.Repository>
---@param checkouts string[]
local function add_new(changes, found, checkouts)
  local counts = {}
  for _, change in paced.forwards(changes) do
    local directory, name = split(change.path)
    if change.change == "added" and ESSENTIALS[name] then
      counts[directory] = (counts[directory] or 0) + 1
      if counts[directory] == 3 then
        found[directory] = { path = directory, is_new = true, changes = {} }
      end
    elseif change.path == ".git" and (change.old_type or "directory") ~= "directory" then
      -- In a worktree or a submodule, this file is all that the workspace has of its repository.
      change.removes_repository = true
    elseif change.change == "added" and name == ".git" then
      checkouts[#checkouts + 1] = directory
    end
  end
end

---@param found table<string, changes.Repository>
---@return fun(directory: string): changes.Repository|false
local function nearest_among(found)
  local known = {}
  local function nearest(directory)
    if known[directory] == nil then
      known[directory] = found[directory] or directory ~= "" and nearest((split(directory)))
    end
    return known[directory]
  end
  return nearest
end

--- Gives each change inside a repository its `repository` and `git_path`, and marks `removes_repository`.
---@param worker changes.Worker
---@param changes changes.Change[]
---@return changes.GitLayout
function M.find(worker, changes)
  local answer, found, repositories = worker:call({ type = "repositories" }), {}, {}
  local checkouts = answer["checkout[]"] or {}
  for _, path in ipairs(answer["repository[]"] or {}) do
    found[path] = { path = path, changes = {} }
  end
  add_new(changes, found, checkouts)
  if not next(found) then
    return { repositories = repositories, checkouts = checkouts }
  end
  local nearest = nearest_among(found)
  for _, change in paced.forwards(changes) do
    local repository = nearest((split(change.path)))
    if repository then
      change.repository = repository
      change.git_path = repository.path == "" and change.path or change.path:sub(#repository.path + 2)
      repositories[#repositories + 1] = not repository.changes[1] and repository or nil
      table.insert(repository.changes, change)
      local is_gone = change.change == "deleted" or change.old_type and change.old_type ~= change.type
      repository.is_removed = repository.is_removed or ESSENTIALS[change.git_path] and is_gone
    end
  end
  for _, change in paced.forwards(changes) do
    if (change.repository or {}).is_removed or (found[change.path] or {}).is_removed then
      change.removes_repository = true
    end
  end
  return { repositories = repositories, checkouts = checkouts }
end

return M
