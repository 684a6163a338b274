--- Divides a plan between a base namespace and the sandboxes that start from it. The namespace's root is
--- shared and read-only, so wherever a sandbox has something to create, it gets a mask of its own for that.
local pathname = require("base.pathname")
local plans = require("sandbox.plan")
local tables = require("base.tables")
local uv = require("luv")

local M = {}

local SHARES = { readable = true, writable = true, overlay = true }
local AREAS = { space = true, temp = true }
local KINDS = {
  "bind",
  "mask",
  "space",
  "temp",
  "readable",
  "writable",
  "overlay",
  "ro_overlay",
  "link",
  "file",
  "program",
  "directory",
}
local NOT_MOUNTS = { link = true, file = true, program = true, directory = true }
--- Where the spawner keeps a file that it mounts over another, and the bridge's socket.
local COVERS, BRIDGE = "/airlock/covers", "/supervisor-socket"
local ACCOUNT_FILES = { "/etc/passwd", "/etc/group" }

---@class plan.Entry
---@field kind string
---@field target string
---@field content string
---@field is_own boolean? each sandbox mounts it for itself

--- The deepest mount that holds `path`. Of two in one place, the later is on top.
---@param mounts plan.Entry[]
---@param path string
---@param except plan.Entry?
---@return plan.Entry?
local function holder_of(mounts, path, except)
  local holder
  for _, mount in ipairs(mounts) do
    if
      mount ~= except
      and #mount.target >= #(holder and holder.target or "")
      and pathname.is_within(path, mount.target)
    then
      holder = mount
    end
  end
  return holder
end

--- The topmost directory on the way to `path` that has no bind beneath it.
---@param mounts plan.Entry[]
---@param path string
---@return string
local function free_ancestor(mounts, path)
  local ancestor = ""
  for name in path:gmatch("/[^/]+") do
    ancestor = ancestor .. name
    local is_free = true
    for _, mount in ipairs(mounts) do
      is_free = is_free and not (mount.kind == "bind" and pathname.is_within(mount.target, ancestor))
    end
    if is_free then
      break
    end
  end
  return ancestor
end

---@param plan table
---@return plan.Entry[] entries, plan.Entry[] mounts
local function entries_of(plan)
  local entries, mounts = {}, {}
  for _, kind in ipairs(KINDS) do
    for _, text in ipairs(plan[kind] or {}) do
      local is_own = SHARES[kind] or AREAS[kind] or kind == "mask" or kind == "ro_overlay"
      local target, content = text:match("^(%Z*)%z(.*)")
      local entry = { kind = kind, target = target, content = content, is_own = is_own }
      entries[#entries + 1] = entry
      mounts[#mounts + 1] = not NOT_MOUNTS[kind] and entry or nil
    end
  end
  return entries, mounts
end

--- The kernel drops a mask when the host removes what is beneath it. So a base namespace holds one only if
--- the view's stamp would show that, and only if nothing is placed in it.
---@param entries plan.Entry[]
---@param shareable table<string, true>
local function share_masks(entries, shareable)
  for _, mask in ipairs(entries) do
    if mask.kind == "mask" and shareable[mask.target] then
      mask.is_own = false
      for _, entry in ipairs(entries) do
        mask.is_own = mask.is_own or entry ~= mask and pathname.is_within(entry.target, mask.target)
      end
    end
  end
end

---@param share plan.Entry
---@return "directory"|"file"
local function mount_point_for(share)
  local status = uv.fs_stat(share.content:match("^%Z*"))
  return status and status.type ~= "directory" and "file" or "directory"
end

--- Says where each sandbox needs a further mask.
---@param plan table
---@param mounts plan.Entry[]
---@return table<string, "mask"|"directory"|"file"> further not "mask" where a mount point is enough
local function own_masks(plan, mounts)
  local further = { [COVERS] = "mask", [BRIDGE] = plan.bridge and "mask" or nil }
  for _, share in ipairs(mounts) do
    if SHARES[share.kind] and not holder_of(mounts, share.target, share) then
      local ancestor = free_ancestor(mounts, share.target)
      further[ancestor] = ancestor ~= share.target and "mask" or mount_point_for(share)
    end
  end
  return further
end

---@param entry plan.Entry
---@param own_targets string[]
---@return boolean
local function lies_beneath(entry, own_targets)
  for _, target in ipairs(own_targets) do
    if pathname.is_within(entry.target, target) and (entry.target ~= target or NOT_MOUNTS[entry.kind]) then
      return true
    end
  end
  return false
end

--- The same base comes of plans that differ only in their limits and in the names of their shares.
---@param plan table without its account files, which may be added to `rest`
---@param shareable_masks table<string, true>? the view's
---@return table? base nil if the plan cannot be divided
---@return table? rest
function M.split(plan, shareable_masks)
  if plan.space_on_disk or plan.host_tmp then
    return nil
  end
  local entries, mounts = entries_of(plan)
  share_masks(entries, shareable_masks or {})
  local base, rest, own_targets = { type = "plan" }, plans.copy(plan), {}
  for _, kind in ipairs(KINDS) do
    rest[kind] = {}
  end
  local further = own_masks(plan, mounts)
  for _, target in ipairs(tables.sorted_keys(further)) do
    plans.add(base, further[target] == "file" and "file" or "directory", target)
    if further[target] == "mask" then
      plans.add(rest, "mask", target)
      table.insert(own_targets, target)
    end
  end
  for _, mount in ipairs(mounts) do
    own_targets[#own_targets + 1] = mount.is_own and mount.target or nil
  end

  for _, entry in ipairs(entries) do
    local is_beneath = lies_beneath(entry, own_targets)
    -- Only a base namespace has the host's root in sight.
    if is_beneath and entry.kind == "bind" then
      return nil
    end
    local half = (is_beneath or entry.is_own) and rest or base
    plans.add(half, entry.kind, entry.target, entry.content)
    if AREAS[entry.kind] and not is_beneath and entry.target ~= "/dev/shm" then
      plans.add(base, "directory", entry.target)
    end
  end
  for _, path in ipairs(ACCOUNT_FILES) do
    if not holder_of(mounts, path) then
      plans.add(base, "file", path)
    end
  end
  return base, rest
end

return M
