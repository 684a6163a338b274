--- The changes to one workspace, whether their session is alive, dead or long gone.
local errors = require("base.errors")
local limits = require("policy.limits")
local pathname = require("base.pathname")

local M = {}

---@class changes.Overlay: changes.Layers
---@field session_id string
---@field path string where the session sees it
---@field app string?
---@field origin session.Origin the same table before and after the session's end
---@field recorded_git_index string? see `host.changes.git_index`
---@field mounts string[] relative
---@field private_paths string[] relative
---@field session session.Session?
---@field uppers session.Uppers?
---@field private registry session.Registry
local Overlay = {}
Overlay.__index = Overlay

---@param paths string[]
---@param directory string
---@return string[]
local function relative_beneath(paths, directory)
  local found = {}
  for _, path in ipairs(paths) do
    found[#found + 1] = path ~= directory and pathname.is_within(path, directory) and path:sub(#directory + 2)
      or nil
  end
  return found
end

---@param workspaces session.Workspace[]
---@param wanted string?
---@return session.Workspace
local function choose(workspaces, wanted)
  for _, workspace in ipairs(workspaces) do
    if not wanted or wanted == workspace.path or wanted == workspace.source then
      return workspace
    end
  end
  local message = wanted and ("the session keeps no overlay's changes at '%s'"):format(wanted)
    or "only a workspace in the mode overlay has changes; see workspace.mode"
  return errors.raise("session_not_found", message) --[[@as session.Workspace]]
end

---@param request session.Request
---@return session.Workspace[] overlays
function M.kept_by(request)
  local kept = {}
  for _, workspace in ipairs(request.workspaces) do
    kept[#kept + 1] = workspace.mode == "overlay" and workspace or nil
  end
  return kept
end

---@param registry session.Registry
---@param id string
---@param origin session.Origin
---@param workspace session.Workspace|{git_index: string?}
---@param session session.Session?
---@return changes.Overlay
local function new(registry, id, origin, workspace, session)
  return setmetatable({
    session_id = id,
    path = workspace.path,
    source = workspace.source,
    upper = workspace.upper and "/" .. workspace.upper:gsub("^/", ""),
    memory = session and session.memory_uppers[workspace.path],
    app = origin.app,
    origin = origin,
    recorded_git_index = workspace.git_index,
    mounts = relative_beneath(origin.mounts, workspace.path),
    private_paths = relative_beneath(registry.rules.private_paths, workspace.source),
    session = session,
    uppers = workspace.upper and registry.uppers,
    registry = registry,
  }, Overlay)
end

---@param registry session.Registry
---@param record session.UpperRecord
---@param workspace table one of the record's
---@return changes.Overlay
function M.of_record(registry, record, workspace)
  return new(registry, record.session_id, record, workspace)
end

--- Raises the API's 404.
---@param registry session.Registry
---@param id string
---@param wanted string? a workspace's path; by default the first
---@return changes.Overlay
function M.find(registry, id, wanted)
  local record = registry:find_retained(id)
  if record then
    return M.of_record(registry, record, choose(record.workspaces, wanted))
  end
  local session = registry:get(id)
  return new(registry, id, session.origin, choose(M.kept_by(session.request), wanted), session)
end

--- For after a commit, an undo or a discard, and outside `hold`. An ended session with nothing left goes.
---@param renews boolean? whether the time for which it is kept begins again
function Overlay:note_change(renews)
  self.registry:note_change(self.session_id, renews)
end

--- Raises a 507 if copying renamed directories into the upper would take from the disk's reserve.
---@param bytes number
function Overlay:require_room_to_flatten(bytes)
  if self.uppers and bytes > self.uppers.disk:bytes_above_reserve() then
    local message = "the directories that the session renamed must first be copied, which takes %s, but "
      .. "the disk of its changes would then have less than --disk-reserve free; nothing was written"
    errors.raise("insufficient_storage", message:format(limits.format_size(bytes)))
  end
end

--- Runs `body` while the upper cannot be removed. Alone, it also excludes file calls, diffs and commits.
---@param alone boolean
---@param body function
---@return any ... what `body` returns
function Overlay:hold(alone, body)
  local session, uppers = self.session, self.uppers
  local function with_upper()
    if uppers then
      return uppers:hold(self.session_id, alone, body)
    end
    assert(session):check_exists()
    return body()
  end
  if session then
    return session.lock:hold(alone, with_upper)
  end
  return with_upper()
end

---@param format string? for the diff worker
---@return table
function Overlay:scan_request(format)
  return {
    type = "scan",
    format = format,
    since = self.origin.since,
    mount = self.mounts,
    private = self.private_paths,
  }
end

--- For the session's state to show. Nil wipes it.
---@param progress table?
function Overlay:show_progress(progress)
  if self.session then
    self.session.progress = progress
      and { phase = progress.phase, done = tonumber(progress.done), total = tonumber(progress.total) }
  end
end

return M
