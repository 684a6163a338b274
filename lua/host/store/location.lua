--- The private folders of the state directory.
local failure = require("host.failure")
local fs = require("host.fs")
local uv = require("luv")

local M = {}

--- Opens a folder of the state directory that only this user can enter, creating it if need be.
---@param state string
---@param name "evidence"|"store"
---@return native.Fd
function M.open(state, name)
  local path = state .. "/" .. name
  local directory = failure.check("evidence_failed", fs.open_directory(path, tonumber("700", 8)))
  if failure.check("evidence_failed", uv.fs_stat(directory:path())).uid ~= uv.getuid() then
    failure.raise("bad_input", "'" .. path .. "' belongs to another user; choose another --state")
  end
  return directory
end

return M
