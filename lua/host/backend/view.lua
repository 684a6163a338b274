--- Which host paths an executor shows, and which it hides, as entries of a plan.
local failure = require("host.failure")
local fs = require("host.fs")
local uv = require("luv")

local M = {}

local RESERVED = { "/workspace", "/supervisor-socket", "/airlock", "/home/sandbox", "/etc/passwd" }
--- These are the sandbox's own, but a host path may be shown beneath them.
local WRITABLE = { "/tmp", "/var/tmp" }

---@class view.Bind
---@field target string
---@field source string without links

---@class view.View
---@field binds view.Bind[]
---@field links {target: string, text: string}[]
---@field masks string[]
---@field package seen table<string, true>

---@param paths string[]
---@return string[]
local function expand_stars(paths)
  local expanded, listings = {}, {}
  for _, path in ipairs(paths) do
    local directory, prefix = path:match("^(.*/)([^/]*)%*$")
    if directory then
      listings[directory] = listings[directory] or fs.list(directory) or {}
      for _, name in ipairs(listings[directory]) do
        expanded[#expanded + 1] = name:sub(1, #prefix) == prefix and directory .. name or nil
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
    if fs.is_within(own, target) or fs.is_within(target, own) then
      return true
    end
  end
  for _, own in ipairs(WRITABLE) do
    if fs.is_within(own, target) then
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
    if bind.source == bind.target and fs.is_within(source, bind.target) then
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
    failure.raise("bad_profile", "read_only: '" .. path .. "' would cover a path that is the sandbox's own")
  elseif not source and required then
    failure.raise("bad_profile", "read_only: " .. fs.describe("find", path, problem))
  elseif not source or view.seen[target] then
    return
  end
  view.seen[target] = true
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
      if bind.target ~= target and fs.is_within(bind.target, target) then
        bind.target = bind.source
      end
    end
  end
end

---@param view view.View
---@param private string
local function hide(view, private)
  for _, bind in ipairs(view.binds) do
    if bind.source == private then
      failure.raise(
        "bad_profile",
        "read_only: '" .. bind.target .. "' is the app, a secret or Airlock's state"
      )
    elseif fs.is_within(private, bind.source) then
      table.insert(view.masks, bind.target .. private:sub(#bind.source + 1))
    end
  end
end

---@param profile {system_paths: string[], read_only: string[]}
---@param private_paths string[] without links
---@return view.View
function M.of(profile, private_paths)
  local view = { binds = {}, links = {}, masks = {}, seen = {} }
  for _, path in ipairs(expand_stars(profile.system_paths)) do
    show(view, path, false)
  end
  for _, path in ipairs(profile.read_only) do
    show(view, path, true)
  end
  settle_nested_binds(view)
  for _, private in ipairs(private_paths) do
    hide(view, private)
  end
  return view
end

--- The host's paths that the view would no longer match if they were replaced, made or removed.
---@param profile {system_paths: string[], read_only: string[]}
---@param view view.View
---@return string[]
function M.sources(profile, view)
  local paths = expand_stars(profile.system_paths)
  for _, list in ipairs({ profile.read_only, view.masks }) do
    for _, path in ipairs(list) do
      paths[#paths + 1] = path
    end
  end
  return paths
end

return M
