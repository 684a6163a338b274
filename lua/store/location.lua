--- The private folders of the state directory.
local errors = require("base.errors")
local fs = require("base.fs")
local uv = require("luv")

local M = {}

--- Opens a folder of the state directory that only this user can enter, creating it if need be.
---@param state string
---@param name "evidence"|"store"
---@param owner {uid: integer, gid: integer}? gets the folder if it is empty; default: this user
---@return native.Fd
function M.open(state, name, owner)
  local path = state .. "/" .. name
  local directory = errors.check("evidence_failed", fs.open_directory(path, tonumber("700", 8)))
  if owner and #(fs.list(directory:path()) or {}) == 0 then
    uv.fs_chown(directory:path(), owner.uid, owner.gid)
  end
  local uid = owner and owner.uid or uv.getuid()
  if errors.check("evidence_failed", uv.fs_stat(directory:path())).uid ~= uid then
    errors.raise("bad_input", "'" .. path .. "' belongs to another user; choose another --state")
  end
  return directory
end

return M
