--- What a commit would do inside a git repository, in git's terms.
local git_config = require("policy.git_config")
local git_history = require("host.changes.git_history")
local paced = require("host.changes.paced")
local selection = require("host.changes.selection")
local terminal = require("base.terminal")

local M = {}

local SHORT_ID, MAX_VALUE_LENGTH, MAX_NAMES = 10, 200, 8
local REF_KINDS = { heads = "branch ", tags = "tag ", remotes = "remote-tracking branch " }

---@alias changes.Say fun(line: string)

---@param name string
---@return string
local function ref_label(name)
  local worktree, own = name:match("^worktrees/([^/]+)/(.*)$")
  if worktree then
    return ref_label(own) .. " of worktree " .. worktree
  end
  local kind, rest = name:match("^refs/([^/]+)/(.*)$")
  return REF_KINDS[kind] and REF_KINDS[kind] .. rest or name == "refs/stash" and "stash" or name
end

---@param value string
---@return string
local function value_label(value)
  return value:find("^ref: ") and ref_label(value:sub(6)) or value:sub(1, SHORT_ID)
end

---@param move changes.RefMove
---@return string
local function describe_move(move)
  local label, counts = ref_label(move.name), {}
  counts[#counts + 1] = (move.gained or 0) > 0 and terminal.count(move.gained, "new commit") or nil
  if (move.lost or 0) > 0 then
    counts[#counts + 1] = terminal.count(move.lost, "commit") .. " dropped"
  end
  local counted = counts[1] and ": " .. table.concat(counts, ", ") or ""
  if move.new == "" then
    return ("%s deleted%s (was %s)"):format(label, counted, value_label(move.old))
  elseif move.new:find("^ref: ") then
    return ("%s now points to %s"):format(label, value_label(move.new))
  elseif move.old == "" then
    return ("%s%s (created at %s)"):format(label, counted, value_label(move.new))
  end
  return ("%s%s (%s -> %s)"):format(
    label,
    counted ~= "" and counted or " moved",
    value_label(move.old),
    value_label(move.new)
  )
end

---@param refs changes.Refs
---@param say changes.Say
local function describe_refs(refs, say)
  for _, move in paced.forwards(refs.moves) do
    local listed = 0
    -- The commits of a stash are git's own, and only the top one has a subject that says anything.
    if move.name == "refs/stash" then
      move = { name = move.name, old = move.old, new = move.new, commits = move.commits:match("^[^\n]*\n?") }
    end
    say(describe_move(move))
    for id, subject in move.commits:gmatch("(%x+) ([^\n]*)\n") do
      listed = listed + 1
      say(("  %s %s"):format(id:sub(1, SHORT_ID), subject))
    end
    if (move.gained or 0) > listed then
      say(("  and %d more"):format(move.gained - listed))
    end
  end
  for _, id in ipairs(refs.kept) do
    say(
      ("the workspace's commit %s stays reachable as %s%s"):format(
        id:sub(1, SHORT_ID),
        git_history.KEPT_PREFIX,
        id
      )
    )
  end
end

---@param settings policy.GitSetting[]
---@param others policy.GitSetting[]
---@param pattern string
---@param say changes.Say
---@return boolean has_said
local function describe_missing(settings, others, pattern, say)
  local known, has_said = git_config.values_by_name(others), false
  for _, setting in paced.forwards(settings) do
    if not (known[setting.name] or {})[setting.value] then
      local value = tostring(setting.value)
      say(
        pattern:format(
          setting.name,
          #value > MAX_VALUE_LENGTH and value:sub(1, MAX_VALUE_LENGTH) .. "..." or value
        )
      )
      has_said = true
    end
  end
  return has_said
end

---@param worker changes.Worker
---@param change changes.Change
---@param say changes.Say
---@return boolean has_said
local function describe_settings(worker, change, say)
  local sides = worker:call({ type = "read", index = change.index })
  local old, new = git_config.parse(sides.old or ""), git_config.parse(change.content or sides.new or "\0")
  if not (old and new) then
    return false
  end
  local has_removed = describe_missing(old, new, "setting removed: %s = %s", say)
  return describe_missing(new, old, "setting added: %s = %s", say) or has_removed
end

--- The files that go by their number, with the noun for one.
---@param path string
---@return string?
local function counted_as(path)
  return path:find("^objects/") and not path:find("^objects/info/") and "object file"
    or path:find("^hooks/[^/]*%.sample$") and "sample hook"
    or path:find("^logs/") and "reflog"
    or git_history.stores_refs(path) and "ref file"
    or nil
end

---@param change changes.Change
---@return string
local function describe_index(change)
  local staged = change.staged or {}
  return staged.ours and staged.ours == staged.theirs and "index refreshed; it stages the same"
    or "index replaced by the session's, with what that stages"
end

--- Beyond the first few, files go by the directory that holds them.
---@param others changes.Change[]
---@param count fun(noun: string)
---@return string[]
local function name_others(others, count)
  local names = {}
  for _, change in paced.forwards(others) do
    local directory = #others > MAX_NAMES and change.git_path:match("^[^/]*/")
    if directory and directory ~= "hooks/" and directory ~= "info/" then
      count(directory .. " file")
    else
      names[#names + 1] = ("%s (%s)"):format(change.git_path, change.change)
    end
  end
  return names
end

---@param worker changes.Worker
---@param repository changes.Repository
---@param say changes.Say
function M.describe(worker, repository, say)
  local others, nouns, counts = {}, {}, {}
  local function count(noun)
    nouns[#nouns + 1], counts[noun] = not counts[noun] and noun or nil, (counts[noun] or 0) + 1
  end
  if repository.is_new then
    say("new repository")
  end
  describe_refs(repository.refs or { moves = {}, kept = {} }, say)
  for _, change in paced.forwards(repository.changes) do
    local path = change.git_path --[[@as string]]
    if change.is_shown and selection.is_written(change) and change.type ~= "directory" then
      local is_edited = change.type == "file" and change.change ~= "deleted"
      if counted_as(path) then
        count(counted_as(path))
      elseif path == "index" and is_edited then
        say(describe_index(change))
      elseif not (is_edited and path:find("^config") and describe_settings(worker, change, say)) then
        others[#others + 1] = change
      end
    end
  end
  local parts = name_others(others, count)
  for position, noun in ipairs(nouns) do
    table.insert(parts, position, terminal.count(counts[noun], noun))
  end
  if parts[1] then
    say("files: " .. table.concat(parts, ", "))
  end
end

return M
