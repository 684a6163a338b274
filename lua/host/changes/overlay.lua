--- The changes to one workspace, whether their session is alive, dead or long gone.
local errors = require("host.errors")
local fs = require("host.fs")

local M = {}

---@class changes.Overlay: changes.Layers
---@field session_id string
---@field path string where the session sees it
---@field app string?
---@field since string when the session opened, as a file time
---@field mounts string[] relative
---@field private_paths string[] relative
---@field session session.Session?
---@field uppers session.Uppers?
local Overlay = {}
Overlay.__index = Overlay

---@param paths string[]
---@param directory string
---@return string[]
local function relative_beneath(paths, directory)
  local found = {}
  for _, path in ipairs(paths) do
    found[#found + 1] = path ~= directory and fs.is_within(path, directory) and path:sub(#directory + 2)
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
    or "only an overlay whose changes are kept has a diff; see workspace.mode and workspace.persist"
  return errors.raise(404, "SESSION_NOT_FOUND", message) --[[@as session.Workspace]]
end

--- A nested body asks for its changes to be kept with `persist`, and an overlay can decline to.
---@param spec session.Spec
---@return session.Workspace[]
function M.kept_by(spec)
  local kept = {}
  for index, workspace in ipairs(spec.workspaces) do
    local is_kept = workspace.on_disk or index == 1 and not spec.nested and workspace ~= spec.overlays[1]
    kept[#kept + 1] = workspace.mode == "overlay" and is_kept and workspace or nil
  end
  return kept
end

--- Raises the API's 404.
---@param registry session.Registry
---@param id string
---@param wanted string? a workspace's path; by default the first
---@return changes.Overlay
function M.find(registry, id, wanted)
  local record = not registry:find(id) and registry.uppers and registry.uppers.retained[id]
  local session = not record and registry:get(id) or nil
  local workspace = choose(session and M.kept_by(session.spec) or assert(record).workspaces, wanted)
  local origin = session and session.origin or record --[[@as session.Origin]]
  return setmetatable({
    session_id = id,
    path = workspace.path,
    source = workspace.source,
    upper = workspace.upper and "/" .. workspace.upper:gsub("^/", ""),
    memory = session and session.memory_uppers[workspace.path],
    app = origin.app,
    since = origin.since,
    mounts = relative_beneath(origin.mounts, workspace.path),
    private_paths = relative_beneath(registry.rules.private_paths, workspace.source),
    session = session,
    uppers = workspace.upper and registry.uppers,
  }, Overlay)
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
    since = self.since,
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
