--- A sandbox that is built ahead has a copy of the host's mounts. It would lack a new one, and keep a removed
--- one busy.
local fd = require("native.fd")
local fs = require("base.fs")
local mountinfo = require("base.mountinfo")
local pathname = require("base.pathname")
local uv = require("luv")

local M = {}

local MAX_TABLE_BYTES = 64 * 1024 * 1024

---@param on_change fun()
---@return fun()? stop nil if the mounts cannot be watched
function M.watch_mounts(on_change)
  local number = uv.fs_open("/proc/self/mountinfo", "r", 0)
  local file = number and fd.adopt(number)
  local poll = number and uv.new_poll(number)
  if not (file and poll) then
    return nil
  end
  poll:start("p", on_change)
  return function()
    poll:close()
    file:close()
  end
end

--- The host's mounts that bear on a view of only these paths. A machine that runs containers changes others
--- all the time.
---@param paths string[] without links
---@return string? lines nil if they cannot be read
function M.mounts_around(paths)
  local text, lines = fs.read("/proc/self/mountinfo", MAX_TABLE_BYTES), {}
  for _, mount in ipairs(mountinfo.parse(text or "")) do
    for _, path in ipairs(paths) do
      if pathname.is_within(mount.path, path) or pathname.is_within(path, mount.path) then
        lines[#lines + 1] = mount.line
        break
      end
    end
  end
  return text and table.concat(lines, "\n")
end

return M
