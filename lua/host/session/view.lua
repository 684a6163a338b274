--- What a session sees of the host: the root read-only, its shares, and masks over what is private.
local listings = require("native.directory")
local errors = require("host.errors")
local fs = require("host.fs")
local system_views = require("host.backend.view")
local uv = require("luv")

local M = {}

--- The sandbox has its own of these, or none.
local NEVER_SHOWN = { "/proc", "/sys", "/dev", "/tmp", "/airlock", "/lost+found" }
local OWN = { "/proc", "/sys", "/dev", "/airlock" }
local SCRATCH = { "/tmp", "/var/tmp", "/home/sandbox" }

---@class session.View: view.View
---@field directories string[] empty ones, in place of what is left out
---@field hidden string[] the host's paths that `masks` are for
---@field share_masks string[] those that lie within a share

---@param path string
---@param directories string[]
---@return boolean
local function is_within_any(path, directories)
  for _, directory in ipairs(directories) do
    if fs.is_within(path, directory) then
      return true
    end
  end
  return false
end

--- The top level is rebuilt entry by entry, so that a workspace or bind can have a place that the host lacks.
---@param view session.View
---@param hidden string[]
local function show_host_root(view, hidden)
  local names, problem, kinds = listings.list("/")
  for index, name in ipairs(assert(names, problem)) do
    local path, kind = "/" .. name, assert(kinds)[index]
    if kind == "link" then
      table.insert(view.links, { target = path, text = uv.fs_readlink(path) })
    elseif kind == "directory" and is_within_any(path, hidden) then
      table.insert(view.directories, path)
    elseif kind == "directory" and not is_within_any(path, NEVER_SHOWN) then
      table.insert(view.binds, { target = path, source = path })
    end
  end
end

--- The longest of the view's paths that holds `path` decides whether it is the host's there.
---@param view session.View
---@param path string
---@return boolean
local function shows_host_at(view, path)
  local longest, shown = 0, false
  local function consider(target, is_host)
    if #target >= longest and fs.is_within(path, target) then
      longest, shown = #target, is_host
    end
  end
  for _, directory in ipairs(SCRATCH) do
    consider(directory, false)
  end
  for _, entries in ipairs({ view.binds, view.links }) do
    for _, entry in ipairs(entries) do
      consider(entry.target, true)
    end
  end
  for _, mask in ipairs(view.masks) do
    consider(mask, false)
  end
  return shown
end

---@param masks string[]
---@param sources {source: string, target: string}[]
---@param paths string[]
local function mask_beneath(masks, sources, paths)
  for _, shown in ipairs(sources) do
    for _, path in ipairs(paths) do
      if path ~= shown.source and fs.is_within(path, shown.source) then
        table.insert(masks, shown.target .. path:sub(#shown.source + 1))
      end
    end
  end
end

--- A mount point is found without following links, and cannot be made in what is read-only.
---@param view session.View
---@param share session.Share
local function settle_target(view, share)
  if is_within_any(share.target, OWN) then
    errors.invalid("'" .. share.target .. "' is a path of the sandbox's own")
  elseif not shows_host_at(view, share.target) then
    return
  elseif share.workspace then
    share.target, share.workspace.path = share.source, share.source
    return
  end
  local resolved, problem = uv.fs_realpath(share.target)
  if not resolved then
    return errors.invalid(fs.describe("mount on", share.target, problem) .. "; it must exist")
  end
  share.target = resolved
end

--- The resolver's file often lives under /run, which is hidden.
---@param view session.View
local function show_resolver(view)
  local source = uv.fs_realpath("/etc/resolv.conf")
  if source and not shows_host_at(view, source) then
    table.insert(view.binds, { target = source, source = source })
  end
end

--- May move a share's target to where a link leads.
---@param profile policy.Profile
---@param shares session.Share[]
---@param rules session.Rules
---@return session.View
function M.of(profile, shares, rules)
  local settings = profile.session
  local whole = settings.root == "host"
  local view = system_views.of(whole and { system_paths = {}, read_only = profile.read_only } or profile, {})
  ---@cast view session.View
  local hidden = { unpack(settings.hidden) }
  view.directories, view.hidden, view.share_masks = {}, hidden, {}
  for _, paths in ipairs({ rules.workspace_roots, rules.private_paths, { rules.hidden_home } }) do
    for _, path in ipairs(paths) do
      hidden[#hidden + 1] = path ~= "/" and path or nil
    end
  end
  if whole then
    show_host_root(view, hidden)
  end

  local host_tmp = { source = "/tmp", target = "/tmp" }
  table.insert(view.binds, settings.tmp == "host" and host_tmp or nil)
  mask_beneath(view.masks, view.binds, hidden)
  for _, share in ipairs(shares) do
    settle_target(view, share)
  end
  if settings.tmp == "host" then
    table.remove(view.binds)
  end
  mask_beneath(view.share_masks, shares, rules.private_paths)
  if whole then
    show_resolver(view)
  end
  return view
end

--- Text that changes when a path that the view shows or hides is replaced, made or removed. A mount stays
--- with the file that it was made on, so a sandbox that was built before then would show the wrong thing.
---@param view session.View
---@param shares session.Share[]
---@return string? stamp nil if making a share's directory will be such a change
---@return boolean? is_blind the host may not look at one of those paths
function M.stamp(view, shares)
  local parts, is_blind = {}, false
  local function add(path)
    local status, _, code = uv.fs_lstat(path)
    is_blind = is_blind or not status and code ~= "ENOENT" and code ~= "ENOTDIR"
    -- A file can lose its name, and with it its mask, and get the name back.
    local born = status and (status.type == "directory" and status.birthtime or status.ctime)
    parts[#parts + 1] = status and ("%d %d %d %d"):format(status.dev, status.ino, born.sec, born.nsec) or "-"
    return status
  end
  for _, bind in ipairs(view.binds) do
    add(bind.source)
  end
  for _, path in ipairs(view.hidden) do
    for _, share in ipairs(add(path) and {} or shares) do
      if fs.is_within(share.source, path) then
        return nil
      end
    end
  end
  return table.concat(parts, "\n"), is_blind
end

return M
