--- Where Airlock keeps what it stores.
local errors = require("base.errors")
local fs = require("base.fs")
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

--- Makes the directory if need be. Raises a failure if it cannot.
---@param path string? by default the usual one
---@return string absolute
function M.prepare(path)
  path = path or M.default_directory()
  local directory = errors.check("evidence_failed", fs.open_directory(path, tonumber("700", 8)))
  local absolute = errors.check("evidence_failed", uv.fs_realpath(directory:path()))
  directory:close()
  return absolute
end

--- Opens a folder of the state directory that only this user can enter, creating it if need be.
---@param path string the state directory
---@param name "evidence"|"store"
---@param owner {uid: integer, gid: integer}? gets the folder if it is empty; default: this user
---@return native.Fd
function M.open_folder(path, name, owner)
  path = path .. "/" .. name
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
