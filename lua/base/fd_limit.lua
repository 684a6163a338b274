--- Keeps the server from using its last file descriptors. A message that cannot carry its descriptors breaks
--- its channel, and with it a session, so work is refused before it begins.
local errors = require("base.errors")
local fd = require("native.fd")

local M = {}

--- More than any one step opens.
local MARGIN = 12

---@return errors.Error
function M.refusal()
  local message = "the server is out of file descriptors (its limit is %d); "
    .. "delete sessions, or start it with a higher `ulimit -n`"
  return errors.new("unavailable", message:format(fd.limit()))
end

--- Raises the refusal unless one step can be taken, with `more` descriptors left over.
---@param more integer?
function M.need(more)
  if not fd.has_room(MARGIN + (more or 0)) then
    error(M.refusal())
  end
end

--- Whether a message from libc or libuv names EMFILE or ENFILE.
---@param message string
---@return boolean
function M.is_shortage(message)
  return message:lower():find("too many open files", 1, true) ~= nil or message:find("ENFILE") ~= nil
end

return M
