--- Identifiers.
local clock = require("base.clock")
local crypto = require("native.crypto")

local M = {}

--- A version 7 UUID, so that ids sort by time.
---@return string
function M.new()
  local time, random = ("%012x"):format(clock.now_ms()), crypto.random_hex(9)
  local parts =
    { time:sub(1, 8), time:sub(9), "7" .. random:sub(1, 3), "8" .. random:sub(4, 6), random:sub(7) }
  return table.concat(parts, "-")
end

--- A version 4 UUID, for ids that people shorten: those of `new` begin alike for a minute.
---@return string
function M.random()
  return (crypto.random_hex(16):gsub("^(........)(....).(...).(...)", "%1-%2-4%3-8%4-"))
end

return M
