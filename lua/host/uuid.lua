--- Identifiers.
local crypto = require("native.crypto")
local uv = require("luv")

local M = {}

--- A version 7 UUID, so that ids sort by time.
---@return string
function M.new()
  local seconds, microseconds = uv.gettimeofday()
  local time, random =
    ("%012x"):format(seconds * 1000 + math.floor(microseconds / 1000)), crypto.random_hex(9)
  local parts =
    { time:sub(1, 8), time:sub(9), "7" .. random:sub(1, 3), "8" .. random:sub(4, 6), random:sub(7) }
  return table.concat(parts, "-")
end

return M
