--- The time of day.
local uv = require("luv")

local M = {}

local last_second, last_text

---@return integer
function M.now_ms()
  local seconds, microseconds = uv.gettimeofday()
  return seconds * 1000 + math.floor(microseconds --[[@as integer]] / 1000)
end

--- Such as "2026-08-01T10:00:00.123Z".
---@param milliseconds number
---@return string
function M.rfc3339(milliseconds)
  local second = math.floor(milliseconds / 1000)
  if second ~= last_second then
    last_second, last_text = second, os.date("!%Y-%m-%dT%H:%M:%S", second)
  end
  return ("%s.%03dZ"):format(last_text, milliseconds % 1000)
end

return M
