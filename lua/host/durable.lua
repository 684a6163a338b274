--- Small files that must survive a crash.
local files = require("native.files")
local task = require("host.task")
local uv = require("luv")

local M = {}

M.DRAFT_SUFFIX = ".new"

---@param path string
---@return true? synced, string? message
local function sync(path)
  local file, problem = task.await_fs(uv.fs_open, path, "r", 0)
  if not file then
    return nil, problem
  end
  local synced, why = task.await_fs(uv.fs_fsync, file)
  uv.fs_close(file)
  return synced, why
end

--- The file appears whole or not at all, and is on disk before this returns.
---@param directory native.Fd
---@param name string
---@param text string
---@return true? saved, string? message
function M.save(directory, name, text)
  local path = directory:path() .. "/" .. name
  local draft = path .. M.DRAFT_SUFFIX
  task.await_fs(uv.fs_unlink, draft)
  local done, problem = task.await(files.write, directory, { name .. M.DRAFT_SUFFIX, text })
  if done then
    done, problem = sync(draft)
  end
  if done then
    done, problem = task.await_fs(uv.fs_rename, draft, path)
  end
  if done then
    return sync(directory:path())
  end
  task.await_fs(uv.fs_unlink, draft)
  return nil, problem
end

return M
