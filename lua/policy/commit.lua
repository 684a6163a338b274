--- What may cross from a session into its workspace. This holds back whatever would make git on the host
--- run the session's code, send the user's work elsewhere, or lose a repository.
local git_config = require("policy.git_config")
local git_layout = require("policy.git_layout")
local git_programs = require("policy.git_programs")
local git_redirects = require("policy.git_redirects")

local M = {}

local MAX_NAMES_SHOWN = 8
local LONGEST_NAME_SHOWN = 80
local LONGEST_POINTER = 4096
local EXECUTABLE = tonumber("111", 8)

---@class policy.Change
---@field path string relative to the workspace; any bytes
---@field change "added"|"modified"|"deleted"
---@field type "file"|"directory"|"symlink"
---@field mode integer?
---@field is_hook boolean? the host's settings or links make git run it, as with core.hooksPath
---@field is_git_configuration boolean? git on the host reads it as that, as with include.path
---@field removes_repository boolean? it is part of a git repository that the session has removed

---@alias policy.Verdict true|{withhold: string}|{inspect: true}

---@class policy.Inspection
---@field content string? what is written; absent to withhold the whole file
---@field withhold string? what was held back, and why

---@class policy.ChangedFile
---@field workspace string
---@field directory string absolute
---@field name string in lower case
---@field place policy.GitPlace of the directory
---@field is_git_configuration boolean?

---@alias policy.Inspector fun(file: policy.ChangedFile, new: string, old: string?): policy.Inspection

---@param workspace string
---@param change policy.Change
---@return policy.ChangedFile
local function locate(workspace, change)
  local directory, name = (workspace .. "/" .. change.path):match("^(.*)/([^/]*)$")
  return {
    workspace = workspace,
    directory = directory,
    name = git_layout.fold(name),
    place = git_layout.place(directory),
    is_git_configuration = change.is_git_configuration,
  }
end

--- Git checks files out wherever core.worktree says. A submodule needs it, to name its directory.
---@param file policy.ChangedFile
---@param setting policy.GitSetting
---@return boolean
local function moves_checkout(file, setting)
  if setting.name ~= "core.worktree" then
    return false
  end
  local value = tostring(setting.value)
  local target = #value < LONGEST_POINTER and git_layout.resolve(file.directory, value)
  if not (target and file.place.in_modules and git_layout.contains(file.workspace, target)) then
    return true
  end
  local place = git_layout.place(target)
  return place.in_dot_git or place.is_repository or place.in_hooks or false
end

--- The old settings that the new file lacks, as they were written.
---@param old_text string
---@param old policy.GitSetting[]
---@param new policy.GitSetting[]
---@return table<string, string[]> sources by name
local function dropped_sources(old_text, old, new)
  local kept, dropped = git_config.values_by_name(new), {}
  for _, setting in ipairs(old) do
    if not (kept[setting.name] or {})[setting.value] then
      dropped[setting.name] = dropped[setting.name] or {}
      table.insert(dropped[setting.name], git_config.source(old_text, setting))
    end
  end
  return dropped
end

---@param what string
---@param names string[]
---@return string?
local function describe_settings(what, names)
  local shown = {}
  for index = 1, math.min(#names, MAX_NAMES_SHOWN) do
    shown[index] = names[index]:sub(1, LONGEST_NAME_SHOWN):gsub("[^ -~]", "?")
  end
  local more = #names > #shown and (" and %d more"):format(#names - #shown) or ""
  return names[1] and what .. ": " .. table.concat(shown, ", ") .. more
end

--- A repository that the session has made may have any remotes.
---@param file policy.ChangedFile
---@param old_text string?
---@param old policy.GitSetting[]
---@param new policy.GitSetting[]
---@return table<policy.GitSetting, string[]> replacements, string appended, string[] names
local function restore_redirects(file, old_text, old, new)
  local replacements, appended, names = {}, {}, {}
  local is_additional = file.name ~= "config"
  local changes = (old_text or is_additional) and git_redirects.find(old, new, is_additional) or {}
  for _, change in ipairs(changes) do
    local sources = {}
    for position, setting in ipairs(change.old) do
      sources[position] = git_config.source(old_text or "", setting)
    end
    for position, setting in ipairs(change.new) do
      replacements[setting] = position == 1 and sources or {}
    end
    appended[#appended + 1] = not change.new[1] and git_config.section(change.setting, sources) or nil
    names[#names + 1] = change.setting.name
  end
  return replacements, table.concat(appended), names
end

---@type policy.Inspector
local function inspect_config(file, new_text, old_text)
  local new, problem = git_config.parse(new_text)
  if not new then
    return { withhold = "git configuration that cannot be checked: " .. problem }
  end
  local old = git_config.parse(old_text or "") or {}
  local known, dropped = git_config.values_by_name(old), dropped_sources(old_text or "", old, new)
  local replacements, appended, redirects = restore_redirects(file, old_text, old, new)
  local edits, names, named = {}, {}, {}
  for _, setting in ipairs(new) do
    local name = setting.name
    local is_new = not (known[name] or {})[setting.value]
    if replacements[setting] then
      edits[#edits + 1] = { setting = setting, sources = replacements[setting] }
    elseif is_new and (git_programs.runs_program(setting) or moves_checkout(file, setting)) then
      edits[#edits + 1] = { setting = setting, sources = not named[name] and dropped[name] or {} }
      names[#names + 1], named[name] = not named[name] and name or nil, true
    end
  end
  local reasons = { describe_settings("left out settings that can make git run a program", names) }
  reasons[#reasons + 1] = describe_settings("kept the workspace's remotes and repository settings", redirects)
  return {
    content = git_config.replace(new_text, edits) .. appended,
    withhold = reasons[1] and table.concat(reasons, "; "),
  }
end

--- A pointer may lead only to where this policy also guards the hooks and the configuration.
---@param prefix string what comes before the path
---@return policy.Inspector
local function pointer_inspector(prefix)
  return function(file, new_text)
    local path = #new_text < LONGEST_POINTER and new_text:match("^" .. prefix .. "([^%z\r\n]+)[\r\n]*$")
    local target = path and git_layout.resolve(file.directory, path)
    local is_near = target
      and (git_layout.contains(file.workspace, target) or git_layout.contains(target, file.directory))
    if target and is_near and git_layout.place(target).is_repository then
      return { content = new_text }
    end
    return { withhold = "points git at a directory whose hooks and settings are not checked" }
  end
end

---@param text string
---@return boolean
local function is_head(text)
  return text:find("^ref:%s*refs/") ~= nil or text:find("^" .. ("%x"):rep(40)) ~= nil
end

--- Git takes any directory with a HEAD, objects and refs for a repository, and obeys the config beside them.
---@type policy.Inspector
local function inspect_stray_head(_, new_text, old_text)
  if is_head(new_text) and not is_head(old_text or "") then
    return { withhold = "would make a git repository of a directory that is not named .git or NAME.git" }
  end
  return { content = new_text }
end

---@type policy.Inspector
local function inspect_rebase_steps(_, new_text)
  for command in new_text:gmatch("[ \t\r\n]*([^ \t\r\n]*)[^\n]*") do
    if command == "exec" or command == "x" then
      return { withhold = "an unfinished rebase that would run commands" }
    end
  end
  return { content = new_text }
end

---@type policy.Inspector
local function inspect_rebase_strategy(_, new_text)
  if new_text:find("/", 1, true) then
    return { withhold = "an unfinished rebase whose strategy is a program" }
  end
  return { content = new_text }
end

local inspect_git_file, inspect_commondir = pointer_inspector("gitdir: "), pointer_inspector("")
local IN_REPOSITORY =
  { config = inspect_config, ["config.worktree"] = inspect_config, commondir = inspect_commondir }
local IN_REBASE = { ["git-rebase-todo"] = inspect_rebase_steps, strategy = inspect_rebase_strategy }

---@param file policy.ChangedFile
---@return policy.Inspector?
local function inspector_for(file)
  local place = file.place
  if file.is_git_configuration then
    return inspect_config
  elseif file.name == ".git" then
    return inspect_git_file
  elseif file.name == "head" then
    return not place.is_repository and inspect_stray_head or nil
  elseif place.in_repository and place.name == "rebase-merge" and IN_REBASE[file.name] then
    return IN_REBASE[file.name]
  end
  return place.is_repository and IN_REPOSITORY[file.name] or nil
end

---@param file policy.ChangedFile
---@param mode integer?
---@return boolean
local function is_hook(file, mode)
  local place = file.place
  if not place.in_hooks or place.is_hooks and file.name:sub(-7) == ".sample" then
    return false
  end
  -- A hook may source a file that is not executable, so the mode only excuses what looks like a branch.
  return not (place.in_refs and mode and bit.band(mode, EXECUTABLE) == 0)
end

--- Git reads and writes through links, so one could lead it to unchecked files or make it overwrite a hook.
---@param file policy.ChangedFile
---@return boolean
local function misleads_as_link(file)
  local place = file.place
  local is_gits = place.in_dot_git or place.is_repository or place.in_hooks or place.holds
  return is_gits and true or file.name:sub(-4) == ".git" or inspector_for(file) ~= nil
end

---@param workspace string
---@param change policy.Change
---@return policy.Verdict
local function judge(workspace, change)
  local is_gone = change.change == "deleted" or change.type == "directory"
  if change.removes_repository then
    return { withhold = "removing a git repository would delete its history; do that in the workspace" }
  elseif is_gone then
    return not change.is_git_configuration or { withhold = "git's configuration is not removed" }
  end
  local file = locate(workspace, change)
  if change.type ~= "file" then
    local misleads = change.is_hook or misleads_as_link(file)
    return not misleads or { withhold = "a link in the place of one of git's own files" }
  elseif is_hook(file, change.mode) or change.is_hook and file.name:sub(-7) ~= ".sample" then
    return { withhold = "a git hook, which git would run outside the sandbox" }
  end
  return not inspector_for(file) or { inspect = true }
end

--- Decides by names alone, and asks to see the files where that is not enough.
---@param workspace string absolute; it may be, or lie in, a .git directory
---@param changes policy.Change[]
---@return policy.Verdict[]
function M.review(workspace, changes)
  local verdicts = {}
  for index, change in ipairs(changes) do
    verdicts[index] = judge(workspace, change)
  end
  return verdicts
end

--- A branch or its log, neither of which git could read as configuration.
---@param file policy.ChangedFile
---@param text string
---@return boolean
local function is_branch(file, text)
  local is_log = text:find("^%x+ %x+ ") ~= nil
  return file.name == "config" and file.place.in_refs and (is_log or text:find("^%x+\n$") ~= nil) or false
end

--- Decides about a file that `review` asked to see.
---@param workspace string
---@param change policy.Change
---@param new_text string
---@param old_text string? what the workspace has now
---@return policy.Inspection
function M.inspect(workspace, change, new_text, old_text)
  local file = locate(workspace, change)
  local inspector = inspector_for(file)
  if not inspector or new_text == old_text or is_branch(file, new_text) then
    return { content = new_text }
  end
  return inspector(file, new_text, old_text)
end

return M
