--- The caller's own files. These block, and are for setting up, before the loop has work to do.
local directories = require("native.directory")
local fd = require("native.fd")
local pathname = require("base.pathname")
local uv = require("luv")

local M = {}

--- luv's "ENOENT: no such file or directory: /a" as "cannot read '/a': no such file or directory".
---@param action string
---@param path string
---@param luv_message string?
---@return string
function M.describe(action, path, luv_message)
  local cause = tostring(luv_message)
  return string.format("cannot %s '%s': %s", action, path, cause:match("^%u+: ([^:]*)") or cause)
end

--- Whether a message has the system's words for a full disk.
---@param message string?
---@return boolean
function M.is_lack_of_space(message)
  local text = (message or ""):lower()
  return text:find("no space left", 1, true) ~= nil or text:find("quota exceeded", 1, true) ~= nil
end

--- Reads to the end, so a pipe works too. The path "-" is standard input.
---@param path string
---@param max_bytes integer
---@return string? bytes, string? message
function M.read(path, max_bytes)
  local file, problem = 0, nil
  if path ~= "-" then
    file, problem = uv.fs_open(path, "r", 0)
  end
  local chunks, size = {}, 0
  while file and not problem and size <= max_bytes and chunks[#chunks] ~= "" do
    chunks[#chunks + 1], problem = uv.fs_read(file, 65536)
    size = size + #(chunks[#chunks] or "")
  end
  if file and path ~= "-" then
    uv.fs_close(file)
  end
  if size > max_bytes then
    problem = "it is larger than " .. require("policy.limits").format_size(max_bytes)
  end
  if problem then
    return nil, M.describe("read", path, problem)
  end
  return table.concat(chunks)
end

--- The names in a directory, sorted.
---@param path string
---@return string[]? names, string? message
function M.list(path)
  local names, problem = directories.list(path)
  return names, problem and M.describe("list", path, problem)
end

--- A directory that does not exist yet keeps its name.
---@param path string
---@return string
function M.absolute(path)
  local resolved = uv.fs_realpath(path)
  return resolved or (M.absolute(pathname.parent(path)):gsub("/$", "") .. "/" .. pathname.base_name(path))
end

--- Like `mkdir -p`. With `inherit_owner`, each new directory belongs to the owner of the one above it.
---@param path string
---@param mode integer
---@param inherit_owner boolean?
---@return true? ok, string? message
local function make_directories(path, mode, inherit_owner)
  local made, problem, code = uv.fs_mkdir(path, mode)
  if
    code == "ENOENT"
    and pathname.parent(path) ~= path
    and make_directories(pathname.parent(path), mode, inherit_owner)
  then
    made, problem, code = uv.fs_mkdir(path, mode)
  end
  local above = made and inherit_owner and uv.fs_stat(pathname.parent(path))
  if above then
    uv.fs_lchown(path, above.uid, above.gid)
  end
  if made or code == "EEXIST" then
    return true
  end
  return nil, M.describe("create the directory", path, problem)
end

--- Opens a directory, creating it if need be. The descriptor stays usable after the host has dropped the
--- capabilities that it may have needed to get there.
---@param path string
---@param mode integer
---@param inherit_owner boolean?
---@return native.Fd? directory, string? message
function M.open_directory(path, mode, inherit_owner)
  local made, message = make_directories(path, mode, inherit_owner)
  if not made then
    return nil, message
  end
  local number, problem = uv.fs_open(path, fd.DIRECTORY, 0)
  if not number then
    return nil, M.describe("open the directory", path, problem)
  end
  return fd.adopt(number)
end

return M
