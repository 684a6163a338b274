--- What a session sees of the host: the system read-only, its shares, and masks over what is private.
local listings = require("native.directory")
local errors = require("base.errors")
local fs = require("base.fs")
local pathname = require("base.pathname")
local spawners = require("sandbox.spawner")
local system_views = require("sandbox.view")
local uv = require("luv")

local M = {}

--- The sandbox has its own of these, or none.
local NEVER_SHOWN = { "/proc", "/sys", "/dev", "/tmp", "/airlock", "/lost+found" }
local OWN = { "/proc", "/sys", "/dev", "/airlock" }
local SCRATCH = { "/tmp", "/var/tmp", "/home/sandbox" }
local HOST_TMP = { source = "/tmp", target = "/tmp", mode = "rw" }
local RESOLVER = "/etc/resolv.conf"

---@class session.View: view.View
---@field directories string[] empty ones, in place of what is left out
---@field hidden string[] the host's paths that `masks` are for
---@field share_masks string[] those that lie within a share
---@field has_host_tmp boolean

--- The top level is rebuilt entry by entry, so that a workspace or bind can have a place that the host lacks.
---@param view session.View
---@param hidden string[]
local function show_host_root(view, hidden)
  local names, problem, kinds = listings.list("/")
  for index, name in ipairs(assert(names, problem)) do
    local path, kind = "/" .. name, assert(kinds)[index]
    if kind == "link" then
      table.insert(view.links, { target = path, text = uv.fs_readlink(path) })
    elseif kind == "directory" and pathname.find_holder(path, hidden) then
      table.insert(view.directories, path)
    elseif kind == "directory" and not pathname.find_holder(path, NEVER_SHOWN) then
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
    if #target >= longest and pathname.is_within(path, target) then
      longest, shown = #target, is_host
    end
  end
  for _, directory in ipairs(SCRATCH) do
    consider(directory, view.has_host_tmp and directory == HOST_TMP.target)
  end
  for _, entries in ipairs({ view.binds, view.links }) do
    for _, entry in ipairs(entries) do
      consider(entry.target, true)
    end
  end
  for _, masked in ipairs(view.masks) do
    consider(masked, false)
  end
  return shown
end

--- Raises the API's 400 if a file would not stay hidden.
---@param view session.View
---@param shown {source: string, target: string, mode: string?}
---@param hidden string[]
---@param masks string[]?
local function mask(view, shown, hidden, masks)
  local exposed = system_views.mask(view, shown, hidden, masks)
  if exposed then
    local message = "'%s' cannot be writable, because it holds the hidden file '%s', which would show "
      .. "once the host replaced it; use the mode overlay, or move that file out"
    errors.invalid(message:format(shown.source, exposed))
  end
end

--- A mount point is found without following links, and cannot be made in what is read-only.
---@param view session.View
---@param share session.Share
local function settle_target(view, share)
  if pathname.find_holder(share.target, OWN) then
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
  local source = uv.fs_realpath(RESOLVER)
  local target = shows_host_at(view, RESOLVER) and source or RESOLVER
  if source and not shows_host_at(view, target) then
    table.insert(view.binds, { target = target, source = source })
  end
end

---@param profile policy.Profile
---@param rules session.Rules
---@param private_paths string[]
---@return string[]
local function hidden_paths(profile, rules, private_paths)
  local hidden = {}
  for _, paths in ipairs({
    profile.session.hidden,
    rules.workspace_roots,
    private_paths,
    { rules.hidden_home },
  }) do
    for _, path in ipairs(paths) do
      hidden[#hidden + 1] = path ~= "/" and path or nil
    end
  end
  return hidden
end

--- May move a share's target to where a link leads.
---@param profile policy.Profile
---@param shares session.Share[]
---@param rules session.Rules
---@param has_network boolean?
---@return session.View
function M.of(profile, shares, rules, has_network)
  local whole = profile.session.root == "host"
  local view = system_views.of(whole and { system_paths = {}, read_only = profile.read_only } or profile, {})
  ---@cast view session.View
  local private_paths = system_views.follow_links(view, rules.private_paths)
  local hidden = hidden_paths(profile, rules, private_paths)
  view.directories, view.hidden, view.share_masks = {}, hidden, {}
  for _, bind in ipairs(view.binds) do
    system_views.refuse_private(bind, private_paths)
  end
  if whole then
    show_host_root(view, hidden)
  end
  for _, bind in ipairs(view.binds) do
    mask(view, bind, hidden)
  end

  -- Without root every session is the user, and could read what any other left in /tmp.
  view.has_host_tmp = profile.session.tmp == "host" and not spawners.is_rootless
  if view.has_host_tmp then
    mask(view, HOST_TMP, hidden)
    table.insert(view.sockets, HOST_TMP.target)
  end
  for _, share in ipairs(shares) do
    settle_target(view, share)
  end
  for _, share in ipairs(shares) do
    local count = #view.overlays + #view.masks + #view.sockets
    mask(view, share, private_paths, view.share_masks)
    view.sockets[#view.sockets + 1] = share.is_bind and share.target or nil
    share.is_in_view = #view.overlays + #view.masks + #view.sockets > count
  end
  if has_network then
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
  for _, path in ipairs(view.followed) do
    parts[#parts + 1] = uv.fs_realpath(path) or "-"
  end
  for _, path in ipairs(view.hidden) do
    for _, share in ipairs(add(path) and {} or shares) do
      if pathname.is_within(share.source, path) then
        return nil
      end
    end
  end
  return table.concat(parts, "\n"), is_blind
end

return M
