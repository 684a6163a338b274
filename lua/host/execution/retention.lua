--- Evidence expires by age and by size. Measuring all of it is slow, so a sweep happens only now and then.
local files = require("native.files")
local task = require("host.task")
local uv = require("luv")

local M = {}

M.DEFAULT_DAYS = 7
M.DEFAULT_SIZE = "1g"

local SWEEP_INTERVAL_S = 60 * 60
--- A sweep is also due once this share of the limit has been added.
local GROWTH_SHARE = 1 / 16
local EXECUTION_ID = "^%x+%-%x+%-%x+%-%x+%-%x+$"
local MARK_MODE = tonumber("600", 8)

---@class execution.Retention
---@field max_days number
---@field max_bytes number|false

---@param root string
---@param name string
---@param flags string
---@param text string
---@return integer size
local function write_mark(root, name, flags, text)
  local file = uv.fs_open(root .. "/" .. name, flags, MARK_MODE)
  if not file then
    return 0
  end
  uv.fs_write(file, text)
  local status = uv.fs_fstat(file)
  uv.fs_close(file)
  return status and status.size or 0
end

--- `.swept` has the time of the last sweep. `.added` grows by a byte for each 16 KiB of evidence since then,
--- which concurrent runs can do without a lock.
---@param root string
---@param retention execution.Retention
---@param added_bytes number
---@return boolean
local function is_sweep_due(root, retention, added_bytes)
  local unit = 16 * 1024
  local added = write_mark(root, ".added", "a", ("."):rep(math.ceil(added_bytes / unit))) * unit
  local swept = uv.fs_stat(root .. "/.swept")
  return not swept
    or math.abs(os.time() - swept.mtime.sec) > SWEEP_INTERVAL_S
    or added > (retention.max_bytes or math.huge) * GROWTH_SHARE
end

---@param root string
---@return {name: string, modified_s: number}[]
local function newest_first(root)
  local scan, executions = task.await_fs(uv.fs_scandir, root), {}
  for name in scan and uv.fs_scandir_next or next, scan or {} do
    local status = name:find(EXECUTION_ID) and task.await_fs(uv.fs_lstat, root .. "/" .. name)
    if status and status.type == "directory" then
      executions[#executions + 1] = { name = name, modified_s = status.mtime.sec + status.mtime.nsec / 1e9 }
    end
  end
  table.sort(executions, function(a, b)
    return a.modified_s > b.modified_s
  end)
  return executions
end

--- Call after an execution. Its own evidence stays, and so does any without a result, which may be of an
--- execution that is still running, until it is too old.
---@param store execution.Store
---@param retention execution.Retention
---@param evidence execution.Evidence
function M.apply(store, retention, evidence)
  local root = store.directory:path()
  if not is_sweep_due(root, retention, evidence.bytes) then
    return
  end
  write_mark(root, ".swept", "w", "\n")
  write_mark(root, ".added", "w", "")

  local oldest_s, total = os.time() - retention.max_days * 24 * 60 * 60, 0
  for _, execution in ipairs(newest_first(root)) do
    local name, expired = execution.name, execution.modified_s < oldest_s
    if not expired and retention.max_bytes then
      total = total + (task.await(files.measure, store.directory, name) or 0)
      expired = total > retention.max_bytes
        and task.await_fs(uv.fs_stat, root .. "/" .. name .. "/result.json")
    end
    if expired and store.path .. "/" .. name ~= evidence.path then
      task.await(files.remove, store.directory, name)
    end
  end
end

return M
