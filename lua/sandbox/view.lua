--- Which host paths a sandbox shows, and which it hides, as entries of a plan.
local errors = require("base.errors")
local fs = require("base.fs")
local pathname = require("base.pathname")
local spawners = require("sandbox.spawner")
local tables = require("base.tables")
local uv = require("luv")

local M = {}

local MAX_MOUNT_TABLE_BYTES = 64 * 1024 * 1024
local RESERVED =
  { "/workspace", "/supervisor-socket", "/airlock", "/home/sandbox", "/etc/passwd", "/proc", "/sys", "/dev" }
--- These are the sandbox's own, but a host path may be shown beneath them.
local WRITABLE = { "/tmp", "/var/tmp" }

---@class view.Bind
---@field target string
---@field source string without links

---@class view.View
---@field binds view.Bind[]
---@field links {target: string, text: string}[]
---@field masks string[]
---@field overlays string[] directories that hold a masked file; see `mask`
---@field sockets string[] where the host's sockets may be connected to
---@field followed string[] private paths that lead through a link
---@field package kept table<string, true> see `keep_masks_in`
---@field package seen table<string, true>
---@field package named_sockets table<string, true>

---@param paths string[]
---@return string[]
local function expand_stars(paths)
  local expanded, listings = {}, {}
  for _, path in ipairs(paths) do
    local directory, prefix, rest = path:match("^([^*]*/)([^/*]*)%*(.*)$")
    if directory and (rest == "" or rest:find("^/")) then
      listings[directory] = listings[directory] or fs.list(directory) or {}
      for _, name in ipairs(listings[directory]) do
        expanded[#expanded + 1] = name:sub(1, #prefix) == prefix and directory .. name .. rest or nil
      end
    else
      expanded[#expanded + 1] = path
    end
  end
  return expanded
end

---@param target string
---@return boolean
local function collides(target)
  for _, own in ipairs(RESERVED) do
    if pathname.is_within(own, target) or pathname.is_within(target, own) then
      return true
    end
  end
  for _, own in ipairs(WRITABLE) do
    if pathname.is_within(own, target) then
      return true
    end
  end
  return false
end

---@param view view.View
---@param source string
---@return boolean
local function is_shown(view, source)
  for _, bind in ipairs(view.binds) do
    if bind.source == bind.target and pathname.is_within(source, bind.target) then
      return true
    end
  end
  return false
end

---@param view view.View
---@param path string
---@param required boolean
local function show(view, path, required)
  local target = path:gsub("/+", "/"):gsub("(.)/$", "%1")
  local source, problem = uv.fs_realpath(target)
  if collides(target) then
    errors.raise("bad_profile", "read_only: '" .. path .. "' would cover a path that is the sandbox's own")
  elseif not source and required then
    errors.raise("bad_profile", "read_only: " .. fs.describe("find", path, problem))
  elseif not source or view.seen[target] then
    return
  end
  view.seen[target] = true
  if required and (uv.fs_stat(source) or {}).type == "socket" then
    view.named_sockets[source] = true
  end
  if required or source == target or not is_shown(view, source) then
    table.insert(view.binds, { target = target, source = source })
  else -- such as /bin, which leads to /usr/bin
    table.insert(view.links, { target = target, text = source })
  end
end

--- Mount points are found without following links, so a path beneath another shown one is placed where it
--- really is. The links on the way there are visible already.
---@param view view.View
local function settle_nested_binds(view)
  local outer = {}
  for _, bind in ipairs(view.binds) do
    outer[#outer + 1] = bind.target
  end
  for _, link in ipairs(view.links) do
    outer[#outer + 1] = link.target
  end
  for _, bind in ipairs(view.binds) do
    for _, target in ipairs(outer) do
      if bind.target ~= target and pathname.is_within(bind.target, target) then
        bind.target = bind.source
      end
    end
  end
end

---@param bind view.Bind
---@param private_paths string[]
function M.refuse_private(bind, private_paths)
  for _, private in ipairs(private_paths) do
    if bind.source == private then
      errors.raise(
        "bad_profile",
        "read_only: '" .. bind.target .. "' is the app, a secret or Airlock's state"
      )
    end
  end
end

--- Each path where it is now: the link, if it ends in one, and what that leads to.
---@param view view.View
---@param paths string[]
---@return string[]
function M.follow_links(view, paths)
  local found = {}
  for _, path in ipairs(paths) do
    local real = uv.fs_realpath(path) or path
    found[real] = true
    if real ~= path then
      found[fs.absolute(pathname.parent(path)):gsub("/$", "") .. "/" .. pathname.base_name(path)] = true
      table.insert(view.followed, path)
    end
  end
  return tables.sorted_keys(found)
end

--- Keeps the host's renames in a directory from undoing the masks there, as they cannot in an overlay.
---@param view view.View
---@param directory view.Bind
---@param hidden string[]
local function keep_masks_in(view, directory, hidden)
  if view.kept[directory.target] then
    return
  end
  local text = errors.check("sandbox_failed", fs.read("/proc/self/mountinfo", MAX_MOUNT_TABLE_BYTES))
  local sources, left_out = {}, {}
  for _, mount in ipairs(require("base.mountinfo").parse(text)) do
    local is_beneath = mount.path ~= directory.source and pathname.is_within(mount.path, directory.source)
    sources[#sources + 1] = is_beneath and mount.path or nil
  end
  -- An overlay leaves out what is mounted beneath it, so that is shown again. Without root there can then be
  -- no overlay, and the directory is rebuilt from its entries.
  local is_rebuilt = sources[1] and spawners.is_rootless
  if is_rebuilt then
    sources = errors.check("sandbox_failed", fs.list(directory.source))
  end
  view.kept[directory.target] = true
  table.insert(is_rebuilt and view.masks or view.overlays, directory.target)
  for _, path in ipairs(hidden) do
    left_out[path] = true
  end
  for _, name in ipairs(sources) do
    local source = is_rebuilt and directory.source .. "/" .. name or name
    local entry = { source = source, target = directory.target .. source:sub(#directory.source + 1) }
    entry.text = uv.fs_readlink(source)
    if not left_out[source] then
      table.insert(entry.text and view.links or view.binds, entry)
    end
  end
end

--- The topmost of `hidden` beneath `source` that `path` is or lies in. Its mask covers `path`.
---@param path string
---@param source string
---@param hidden string[]
---@return string
local function outermost(path, source, hidden)
  for _, other in ipairs(hidden) do
    path = other ~= source and pathname.is_within(path, other) and pathname.is_within(other, source) and other
      or path
  end
  return path
end

--- Masks what a mount shows of `hidden`. The kernel drops a mask when the host replaces the file beneath it,
--- and moves it along with a directory that the host renames. Only a read-only mount can be kept from that.
---@param view view.View
---@param shown {source: string, target: string, mode: ("ro"|"rw"|"overlay")?}
---@param hidden string[]
---@param masks string[]? to add to, if not the view's
---@return string? exposed a file that cannot be kept hidden
function M.mask(view, shown, hidden, masks)
  local exposed
  for _, path in ipairs(hidden) do
    if path ~= shown.source and pathname.is_within(path, shown.source) then
      local masked = outermost(path, shown.source, hidden)
      local target, status, _, code = shown.target .. masked:sub(#shown.source + 1), uv.fs_lstat(path)
      local is_file = status and (status.type == "file" or status.type == "link")
      -- Within an app's directory, only a secret is worth the cost of an overlay.
      local is_code = masked ~= path
        and (path:find("%.lua$") or path:find("%.py$") or path:find("/app%.%a+$"))
      if masked == path then
        table.insert(masks or view.masks, target)
      end
      if shown.mode == "rw" then
        exposed = exposed or is_file and not is_code and path or nil
      elseif shown.mode ~= "overlay" and (is_file and not is_code or masked == path and code == "EACCES") then
        keep_masks_in(view, { source = pathname.parent(masked), target = pathname.parent(target) }, hidden)
      end
    end
  end
  return exposed
end

--- Those that exist, unless `read_only` shows them.
---@param profile view.Settings
---@return string[]
local function hidden_in_system(profile)
  local hidden = {}
  for _, path in ipairs(profile.system_hidden or {}) do
    local real = uv.fs_realpath(path)
    for _, shown in ipairs(real and profile.read_only or {}) do
      real = real and not pathname.is_within(real, uv.fs_realpath(shown) or shown) and real or nil
    end
    if real then
      hidden[real] = true
    end
  end
  return tables.sorted_keys(hidden)
end

---@alias view.Settings {system_paths: string[], system_hidden: string[]?, read_only: string[]}

---@param profile view.Settings
---@param private_paths string[]
---@return view.View
function M.of(profile, private_paths)
  local view = { binds = {}, links = {}, masks = {}, overlays = {}, sockets = {}, followed = {} }
  view.seen, view.kept, view.named_sockets = {}, {}, {}
  for _, path in ipairs(expand_stars(profile.system_paths)) do
    show(view, path, false)
  end
  for _, path in ipairs(profile.read_only) do
    show(view, path, true)
  end
  settle_nested_binds(view)
  local hidden = hidden_in_system(profile)
  private_paths = M.follow_links(view, private_paths)
  for _, private in ipairs(private_paths) do
    hidden[#hidden + 1] = private
  end
  for _, bind in ipairs(view.binds) do
    M.refuse_private(bind, private_paths)
    view.sockets[#view.sockets + 1] = view.named_sockets[bind.source] and bind.target
    M.mask(view, bind, hidden)
  end
  return view
end

--- The host's paths that the view would no longer match if they were replaced, made or removed.
---@param profile view.Settings
---@param view view.View
---@return string[]
function M.sources(profile, view)
  local paths = expand_stars(profile.system_paths)
  for _, list in ipairs({ profile.read_only, profile.system_hidden or {}, view.masks, view.followed }) do
    for _, path in ipairs(list) do
      paths[#paths + 1] = path
    end
  end
  return paths
end

return M
