--- The time of day.
local uv = require("luv")

local M = {}

---@return integer
function M.now_ms()
  local seconds, microseconds = uv.gettimeofday()
  return seconds * 1000 + math.floor(microseconds --[[@as integer]] / 1000)
end

--- Such as "2026-08-01T10:00:00.123Z".
---@param milliseconds number
---@return string
function M.rfc3339(milliseconds)
  return os.date("!%Y-%m-%dT%H:%M:%S", math.floor(milliseconds / 1000))
    .. (".%03dZ"):format(milliseconds % 1000)
end

return M
