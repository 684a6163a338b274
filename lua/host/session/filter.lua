--- A session's compiled system call filter. Sessions come in few shapes, so each is compiled once.
local buffer = require("string.buffer")
local errors = require("base.errors")
local native = require("native.filter")

local M = {}

local MAX_CACHED = 64

--- fallocate's modes that take space: plain, KEEP_SIZE, or with ZERO_RANGE, UNSHARE_RANGE or WRITE_ZEROES.
--- Then the ioctls that do the same: FS_IOC_RESVSP, FS_IOC_RESVSP64 and FS_IOC_ZERO_RANGE.
local PREALLOCATION = {
  { call = "fallocate", test = "equals", values = { 0, 1 } },
  { call = "fallocate", test = "has_bits", values = { 0x10, 0x40, 0x80 } },
  { call = "ioctl", test = "equals", values = { 0x40305828, 0x4030582A, 0x40305839 } },
}

local cache, cached = {}, 0

--- For explanations: the rules that a session ends up under, with those that the spawner adds by itself.
---@param filter policy.Filter
---@param writes_to_host boolean
---@return native.FilterRule[]
function M.rules(filter, writes_to_host)
  local rules = { unpack(filter.rules) }
  local set_id =
    assert(loadstring(require("app.confined.shipped").text("seccomp/spawner/set_id.lua") or ""))()
  for _, rule in ipairs(require("policy.seccomp").expand(writes_to_host and set_id.refuse or {})) do
    rules[#rules + 1] = rule
  end
  return rules
end

---@param filter policy.Filter
---@return string program
function M.compile(filter)
  local key = buffer.encode(filter)
  if not cache[key] then
    if cached == MAX_CACHED then
      cache, cached = {}, 0
    end
    cache[key] = errors.check("bad_profile", native.compile(filter.rules, filter.newest_call))
    cached = cached + 1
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
