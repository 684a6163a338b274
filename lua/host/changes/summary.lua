--- The lines above a patch, which say what a patch cannot.
local git_summary = require("host.changes.git_summary")
local paced = require("host.changes.paced")
local selection = require("host.changes.selection")
local terminal = require("base.terminal")

local M = {}

local MAX_NAMES = 3
local PLAIN, EXECUTABLE, READ_ONLY = tonumber("644", 8), tonumber("755", 8), tonumber("444", 8)
local CHANGES = { "added", "modified", "deleted" }

---@param change changes.Change
---@return string
local function name_of(change)
  return change.path .. (change.type == "directory" and "/" or "")
end

--- A patch knows only the modes 644 and 755, and none for a directory.
---@param change changes.Change
---@return boolean?
function M.has_unusual_mode(change)
  local mode, old = change.mode, change.old_type == change.type and change.old_mode
  if not mode or change.type == "symlink" or mode == old then
    return false
  elseif change.type == "directory" then
    return old ~= false or mode ~= EXECUTABLE
  elseif not old and mode == READ_ONLY and (change.git_path or ""):find("^objects/") then
    return false
  end
  return mode ~= PLAIN and mode ~= EXECUTABLE or old and old ~= PLAIN and old ~= EXECUTABLE
end

---@param change changes.Change
---@return boolean
function M.would_conflict(change)
  return change.conflicts and selection.is_written(change)
end

---@param changes changes.Change[]
---@param say changes.Say
local function describe_conflicts(changes, say)
  for _, change in paced.forwards(changes) do
    if M.would_conflict(change) then
      say(("conflict: %s was also changed in the workspace"):format(name_of(change)))
    end
  end
end

--- Paths that follow each other with the same reason share a line.
---@param changes changes.Change[]
---@param say changes.Say
local function describe_left_behind(changes, say)
  local groups = {}
  for _, change in paced.forwards(changes) do
    local group = groups[#groups]
    if change.reason and not (group and group.reason == change.reason) then
      groups[#groups + 1] =
        { fate = change.fate, reason = change.reason, names = { name_of(change) }, more = 0 }
    elseif change.reason and #group.names < MAX_NAMES then
      table.insert(group.names, name_of(change))
    elseif change.reason then
      group.more = group.more + 1
    end
  end
  for _, group in paced.forwards(groups) do
    local more = group.more > 0 and (" and %d more"):format(group.more) or ""
    say(("%s: %s%s: %s"):format(group.fate, table.concat(group.names, ", "), more, group.reason))
  end
end

---@param change changes.Change
---@param is_implied boolean whether something in it changes
---@param say changes.Say
local function describe_change(change, is_implied, say)
  local is_gits = change.repository ~= nil
  if change.old_type and change.old_type ~= change.type then
    say(("type: %s was a %s and becomes a %s"):format(change.path, change.old_type, change.type))
  elseif change.type == "directory" and change.change ~= "modified" and not (is_implied or is_gits) then
    say(("directory %s: %s"):format(change.change, name_of(change)))
  elseif change.type ~= "directory" and not (change.is_expressed or is_gits) then
    say(("%s %s: %s, which git apply does not take"):format(change.type, change.change, change.path))
  end
  if M.has_unusual_mode(change) then
    local old = change.old_type == change.type and ("%03o -> "):format(change.old_mode) or "is new with "
    say(("mode: %s %s%03o"):format(name_of(change), old, change.mode))
  end
  if change.linked_to and not is_gits then
    say(("hard link: %s is the same file as %s"):format(change.path, change.linked_to))
  end
end

--- Of a folded change, only the mode of a file that is ignored by itself, such as .env.
---@param changes changes.Change[]
---@param say changes.Say
local function describe_files(changes, say)
  local is_parent = {}
  for _, change in paced.backwards(changes) do
    is_parent[change.parent] = true
  end
  for _, change in paced.forwards(changes) do
    local is_listed = not change.is_folded or change.ignored_at == change.path and M.has_unusual_mode(change)
    if selection.is_written(change) and is_listed then
      describe_change(change, is_parent[change.index] or false, say)
    end
  end
end

--- One line for each ignored directory, and one for each other directory that holds ignored files.
---@param changes changes.Change[]
---@param say changes.Say
local function describe_ignored(changes, say)
  local groups, by_directory = {}, {}
  for _, change in paced.forwards(changes) do
    if change.is_folded then
      local is_loose = change.ignored_at == change.path and change.type ~= "directory"
      local directory = is_loose and (change.path:match("^(.*)/") or ".") or change.ignored_at
      local group = by_directory[directory] or { directory = directory, names = {} }
      groups[#groups + 1], by_directory[directory] = not by_directory[directory] and group or nil, group
      group[change.change] = (group[change.change] or 0) + (change.type ~= "directory" and 1 or 0)
      if is_loose and #group.names <= MAX_NAMES then
        table.insert(group.names, #group.names < MAX_NAMES and change.path:match("[^/]*$") or "...")
      end
    end
  end
  for _, group in paced.forwards(groups) do
    local counts = {}
    for _, kind in ipairs(CHANGES) do
      counts[#counts + 1] = (group[kind] or 0) > 0 and terminal.count(group[kind], "file") .. " " .. kind
        or nil
    end
    local names = group.names[1] and " (" .. table.concat(group.names, ", ") .. ")" or ""
    say(
      ("ignored: %s/: %s%s"):format(
        group.directory,
        counts[1] and table.concat(counts, ", ") or "only directories",
        names
      )
    )
  end
end

---@param repository changes.Repository
---@return boolean
local function is_worth_describing(repository)
  for _, change in paced.forwards(repository.changes) do
    if change.is_shown and selection.is_written(change) and not (change.is_folded and repository.is_new) then
      return true
    end
  end
  return false
end

---@param worker changes.Worker
---@param changes changes.Change[] those that are shown
---@param assessment changes.Assessment
---@param unchanged string[] paths that were asked for
---@return string[] lines without control characters
function M.lines(worker, changes, assessment, unchanged)
  local lines = {}
  local function say(line)
    lines[#lines + 1] = terminal.harmless(line)
  end
  if assessment.policy_problem then
    say("nothing can be committed, because the policy fails: " .. assessment.policy_problem)
  end
  for _, path in ipairs(unchanged) do
    say(("no change at '%s'; paths start at the workspace"):format(path))
  end
  describe_conflicts(changes, say)
  for _, repository in ipairs(assessment.repositories) do
    local label = (repository.path == ".git" or repository.path == "") and "git: "
      or "git in " .. repository.path .. ": "
    if is_worth_describing(repository) then
      git_summary.describe(worker, repository, function(line)
        say(label .. line)
      end)
    end
  end
  describe_left_behind(changes, say)
  describe_files(changes, say)
  describe_ignored(changes, say)
  return lines
end

return M
