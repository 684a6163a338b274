--- Starts the spawner and fixes its ceiling.
local channel = require("native.channel")
local process = require("native.process")
local uv = require("luv")

local M = {}

--- Above the ranges that useradd and systemd hand out, and below 2^31, which some programs mishandle.
local FIRST_UID, UID_COUNT = 1900000000, 65536

---@class backend.Spawner
---@field pid integer
---@field channel native.Channel

---@param readable string[] the host directories that a plan may show
---@return backend.Spawner? spawner, string? message
function M.start(readable)
  local directory = uv.exepath():match("^.*/")
  local pid, socket = process.start(directory .. "airlock-spawner", "airlock-spawner")
  if not pid then
    return nil, socket --[[@as string]]
  end
  ---@cast socket native.Fd
  -- The spawner says nothing here: each sandbox learns of its death from its own socket.
  local opened, message = channel.open(socket, function() end)
  socket:close()
  if not opened then
    return nil, message
  end
  opened:send({
    type = "ceiling",
    first_uid = FIRST_UID,
    last_uid = FIRST_UID + UID_COUNT - 1,
    readable = readable,
    worker = directory .. "airlock-files",
  })
  return { pid = pid, channel = opened }
end

return M
