--- Where Airlock keeps what it stores.
local uv = require("luv")

local M = {}

M.MACHINE_DIRECTORY = "/var/lib/airlock"

---@return string
function M.default_directory()
  if uv.getuid() == 0 then
    return M.MACHINE_DIRECTORY
  end
  local base = os.getenv("XDG_STATE_HOME") or ""
  return (base:find("^/") and base or uv.os_homedir() .. "/.local/state") .. "/airlock"
end

return M
