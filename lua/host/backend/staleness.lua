--- A sandbox that is built ahead has a copy of the host's mounts. It would lack a new one, and keep a removed
--- one busy.
local fd = require("native.fd")
local uv = require("luv")

local M = {}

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

return M
