--- Takes the inbox into the store. Each batch commits with its offset, so this can be interrupted or run
--- twice at once.
local directories = require("native.directory")
local errors = require("base.errors")
local fs = require("base.fs")
local inbox = require("store.inbox")
local json = require("base.json")
local lines = require("base.lines")
local pathname = require("base.pathname")
local records = require("store.records")
local task = require("base.task")
local uv = require("luv")

local M = {}

--- No run still has the log of a day open this long after its last line.
local LOG_REST_S = 2 * 24 * 60 * 60

---@param database store.Database
---@param path string
---@param to_statement fun(record: table): native.Statement?
local function take_file(database, path, to_statement)
  local name = pathname.base_name(path)
  local taken =
    errors.check("store_failed", database:query({ "SELECT bytes FROM intake WHERE file = ?", name }))
  local _, problem = lines.each_batch(path, taken[1] and taken[1][1] or 0, function(batch, offset)
    local statements = { { "INSERT OR REPLACE INTO intake VALUES (?, ?)", name, offset } }
    for _, line in ipairs(batch) do
      local record = json.decode(line, { max_depth = 100 })
      statements[#statements + 1] = type(record) == "table" and to_statement(record) or nil
    end
    errors.check("store_failed", database:transaction(statements))
  end)
  -- One that is gone was taken in by another process. Any other would now be removed unread.
  if problem and not problem:find("^ENOENT") then
    errors.raise("store_failed", fs.describe("read", "store/" .. name, problem))
  end
end

---@param database store.Database
---@param paths string[]
local function remove_files(database, paths)
  local statements = {}
  for index, path in ipairs(paths) do
    statements[index] = { "DELETE FROM intake WHERE file = ?", pathname.base_name(path) }
  end
  -- Durable, and with it all that was taken in before.
  errors.check("store_failed", database:transaction(statements, true))
  for _, path in ipairs(paths) do
    task.await_fs(uv.fs_unlink, path)
  end
end

---@param database store.Database
---@param path string
---@return boolean finished
local function take_executions(database, path)
  local status = task.await_fs(uv.fs_stat, path)
  take_file(database, path, function(record)
    if record.format ~= 1 and record.format ~= inbox.FORMAT then
      errors.raise("store_failed", "store/" .. pathname.base_name(path) .. " is from a newer Airlock")
    end
    return records.row(record)
  end)
  return status ~= nil and os.time() - status.mtime.sec > LOG_REST_S
end

--- Nothing more is written once the execution has ended, or its evidence has expired.
---@param database store.Database
---@param path string
---@param execution_id string
---@return boolean finished
local function take_calls(database, path, execution_id)
  local status = task.await_fs(uv.fs_stat, path)
  local ended =
    database:query({ "SELECT 1 FROM executions WHERE execution_id = ? AND status NOT NULL", execution_id })
  take_file(database, path, function(record)
    return records.call(execution_id, record)
  end)
  return ended ~= nil and #ended > 0 or status ~= nil and status.nlink == 1
end

---@param database store.Database
---@param store native.Fd
function M.take_all(database, store)
  local names, problem = task.await(directories.list, store:path())
  errors.check("store_failed", names, problem and fs.describe("list", "store", problem))
  local finished = {}
  for _, name in ipairs(names) do
    local path = store:path() .. "/" .. name
    if name:find("^executions%-.*%.jsonl$") and take_executions(database, path) then
      table.insert(finished, path)
    end
  end
  for _, name in ipairs(names) do
    local path, execution_id = store:path() .. "/" .. name, name:match("^calls%-(.*)%.jsonl$")
    if execution_id and take_calls(database, path, execution_id) then
      table.insert(finished, path)
    end
  end
  if finished[1] then
    remove_files(database, finished)
  end
end

return M
