--- Where an app keeps delivered files, and finds hosted inputs: a directory of this machine, or a bucket.
local errors = require("base.errors")
local fd = require("native.fd")
local files = require("native.files")
local fs = require("base.fs")
local task = require("base.task")
local uv = require("luv")

local M = {}

---@class execution.Hosting
---@field put fun(self: any, key: string, file: native.Fd, artifact: execution.Artifact): boolean?, string?
---@field open fun(self: any, key: string, max_bytes: number?, on_cancel: function): native.Fd?, string?

---@param app app.App
---@param earlier app.App? before a reload; a server may no longer be able to open what that has open
---@return execution.Hosting
local function open_directory(app, earlier)
  local configured = app.descriptor.hosting.directory --[[@as string]]
  local path = configured:find("^/") and configured or app.directory .. "/" .. configured
  -- A store that is out of order fails its own stage, not the program.
  local directory, problem = fs.open_directory(path, tonumber("755", 8))
  if not directory and earlier and earlier.held[path] then
    directory = earlier.held[path].fd
  end
  if directory then
    local resolved = errors.check("bad_app", uv.fs_readlink(directory:path()))
    app.own_paths[resolved], app.held[path] = true, { fd = directory, resolved = resolved }
  end

  local hosting = {}
  function hosting.put(_, key, file)
    if not directory then
      return nil, problem
    end
    return task.await(files.export, file, directory, key, nil)
  end
  function hosting.open(_, key, max_bytes)
    if not directory then
      return nil, problem
    end
    local number, message = task.await_fs(uv.fs_open, directory:path() .. "/" .. key, fd.READ_NO_FOLLOW, 0)
    if not number then
      return nil, fs.describe("read", key, message)
    end
    local file, status = fd.adopt(number), assert(uv.fs_fstat(number))
    if status.type == "file" and status.size <= (max_bytes or math.huge) then
      return file
    end
    file:close()
    return nil, status.type == "file" and "it is larger than the workspace" or "it is not a file"
  end
  return hosting
end

---@param app app.App whose descriptor has `hosting`
---@param store scope.Store
---@param earlier app.App? the same app before a reload
---@return execution.Hosting
function M.open(app, store, earlier)
  if app.descriptor.hosting.s3 then
    return require("host.execution.hosting_s3").open(app, store)
  end
  return open_directory(app, earlier)
end

return M
