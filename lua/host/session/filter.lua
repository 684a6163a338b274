--- A session's compiled system call filter. Sessions come in few shapes, so each is compiled once.
local buffer = require("string.buffer")
local failure = require("host.failure")
local native = require("native.filter")

local M = {}

local MOST_CACHED = 64
local SET_UID, SET_GID = tonumber("4000", 8), tonumber("2000", 8)
--- Each call that takes a file's mode, and which argument that is.
local MODE_ARGUMENTS = {
  chmod = 1,
  fchmod = 1,
  fchmodat = 2,
  fchmodat2 = 2,
  creat = 1,
  open = 2,
  openat = 3,
  mknod = 1,
  mknodat = 2,
}

--- fallocate's modes that take space: plain, KEEP_SIZE, or with ZERO_RANGE, UNSHARE_RANGE or WRITE_ZEROES.
--- Then the ioctls that do the same: FS_IOC_RESVSP, FS_IOC_RESVSP64 and FS_IOC_ZERO_RANGE.
local PREALLOCATION = {
  { call = "fallocate", test = "equals", values = { 0, 1 } },
  { call = "fallocate", test = "has_bits", values = { 0x10, 0x40, 0x80 } },
  { call = "ioctl", test = "equals", values = { 0x40305828, 0x4030582A, 0x40305839 } },
}

local cache, cached = {}, 0

--- Through an idmapped mount the sandbox acts as the directory's owner, and could leave a set-uid program of
--- theirs on the host. No profile can lift this.
---@param rules native.FilterRule[]
---@return native.FilterRule[]
local function without_set_id(rules)
  local stricter = { unpack(rules) }
  for call, argument in pairs(MODE_ARGUMENTS) do
    for _, bit in ipairs({ SET_UID, SET_GID }) do
      table.insert(
        stricter,
        { call = call, error = "EPERM", test = "has_bits", argument = argument, value = bit }
      )
    end
  end
  -- Its mode is in memory, where a filter cannot see it.
  table.insert(stricter, { call = "openat2", error = "ENOSYS", test = "always", value = 0 })
  return stricter
end

---@param filter policy.Filter
---@param writes_through boolean whether any share is `rw`
---@return native.FilterRule[]
function M.rules(filter, writes_through)
  return writes_through and without_set_id(filter.rules) or filter.rules
end

---@param filter policy.Filter
---@param writes_through boolean whether any share is `rw`
---@return string program
function M.compile(filter, writes_through)
  local key = tostring(writes_through) .. buffer.encode(filter)
  if not cache[key] then
    if cached == MOST_CACHED then
      cache, cached = {}, 0
    end
    local rules = M.rules(filter, writes_through)
    cache[key], cached = failure.check("bad_profile", native.compile(rules, filter.newest_call)), cached + 1
  end
  return cache[key]
end

--- One such call could fill the disk before any monitor looks. Programs take the error for a filesystem that
--- lacks them, and write instead. No profile can lift this.
---@param filter policy.Filter
---@return policy.Filter
function M.without_preallocation(filter)
  local rules = { unpack(filter.rules) }
  for _, kind in ipairs(PREALLOCATION) do
    for _, value in ipairs(kind.values) do
      rules[#rules + 1] =
        { call = kind.call, error = "EOPNOTSUPP", test = kind.test, argument = 1, value = value }
    end
  end
  return { rules = rules, newest_call = filter.newest_call }
end

return M
