--- The host's mounts, and one watch on them for the whole process.
local fd = require("native.fd")
local fs = require("base.fs")
local mountinfo = require("base.mountinfo")
local pathname = require("base.pathname")
local uv = require("luv")

local M = {}

local TABLE, MAX_TABLE_BYTES = "/proc/self/mountinfo", 64 * 1024 * 1024

---@type table<fun(), true>
local listeners = {}
---@type {file: native.Fd, poll: uv.uv_poll_t, mounts: mountinfo.Mount[]?}?
local watch

--- While the mounts are watched, this is the same list until they change.
---@return mountinfo.Mount[]? mounts, string? message
function M.list()
  if watch and watch.mounts then
    return watch.mounts
  end
  local text, problem = fs.read(TABLE, MAX_TABLE_BYTES)
  local mounts = text and mountinfo.parse(text)
  if watch then
    watch.mounts = mounts
  end
  return mounts, problem
end

---@param on_change fun()
---@return fun()? stop nil if the mounts cannot be watched
function M.watch(on_change)
  if not watch then
    local number = uv.fs_open(TABLE, "r", 0)
    local file, poll = number and fd.adopt(number), number and uv.new_poll(number)
    if not (file and poll) then
      return nil
    end
    watch = { file = file, poll = poll }
    poll:start("p", function()
      watch.mounts = nil
      for listener in pairs(listeners) do
        listener()
      end
    end)
  end
  listeners[on_change] = true
  return function()
    listeners[on_change] = nil
    if watch and not next(listeners) then
      watch.poll:close()
      watch.file:close()
      watch = nil
    end
  end
end

--- The mounts that bear on what a plan binds. A machine that runs containers changes others all the time.
---@param plan table
---@return string? lines nil if they cannot be read
function M.bound_by(plan)
  local mounts, lines = M.list(), {}
  for _, mount in ipairs(mounts or {}) do
    for _, bind in ipairs(plan.bind or {}) do
      if pathname.overlap(mount.path, bind:match("%z(.*)")) then
        lines[#lines + 1] = mount.line
        break
      end
    end
  end
  return mounts and table.concat(lines, "\n")
end

return M
