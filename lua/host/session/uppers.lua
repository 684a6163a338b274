--- Uppers on disk. Beneath the upper root, the host makes `<id>/` and the record `<id>.json` for a session,
--- and the spawner makes `<id>/<n>/` for its nth workspace. See also `host.session.retention`.
local clock = require("base.clock")
local disks = require("host.session.disk")
local durable = require("base.durable")
local errors = require("base.errors")
local fs = require("base.fs")
local json = require("base.json")
local log = require("base.log")
local pathname = require("base.pathname")
local semaphore = require("base.semaphore")
local task = require("base.task")
local uv = require("luv")
local workers = require("sandbox.file_worker")

local M = {}

local FORMAT = 1
local MAX_RECORD_BYTES = 1024 * 1024
local MAX_MEASURING = 4
local PRIVATE_DIRECTORY = tonumber("700", 8)
local FIELD_TYPES = {
  retain_seconds = "number",
  since = "string",
  workspaces = "table",
  mounts = "table",
  app_directory = "string",
  ended_at_ms = "number",
  committed_at_ms = "number",
  bytes = "number",
}
local IS_OPTIONAL = { app_directory = true, ended_at_ms = true, committed_at_ms = true, bytes = true }
local QUICK_TRIES, QUICK_PAUSE_S, LATER_S = 4, 0.05, 5
local SESSION_ID = "^" .. ("x"):rep(8) .. "-xxxx-xxxx-xxxx-" .. ("x"):rep(12) .. "$"
SESSION_ID = SESSION_ID:gsub("[x-]", "%%%0")

---@class session.RecordedWorkspace
---@field path string
---@field source string
---@field upper string
---@field is_temporary boolean?
---@field git_index string? a digest of what both sides last had staged; see `host.changes.git_index`

---@class session.UpperRecord: changes.Origin
---@field format integer
---@field session_id string
---@field workspaces session.RecordedWorkspace[]
---@field app_directory string?
---@field boot_id string? of the machine, when the session began
---@field created_at_ms integer
---@field retain_seconds integer
---@field ended_at_ms integer?
---@field committed_at_ms integer? of the last commit or undo after the session's end
---@field bytes number? on disk, once the session has ended
---@field is_measured boolean? otherwise `bytes` is a guess, and the next start looks again
---@field has_changes boolean? likewise; false if it is kept only for an undo
---@field is_discarded boolean? so whatever is left in its uppers is to be removed
---@field may_be_incomplete boolean? the machine went down under the session

---@class session.UpperSize
---@field bytes number
---@field files integer
---@field undo_bytes number
---@field took_ms number

---@class session.Uppers
---@field disk session.Disk
---@field spawner sandbox.Spawner
---@field private locks table<string, semaphore.Semaphore>
---@field private removing table<string, task.Future|true> a future during the first tries
---@field private measuring semaphore.Semaphore
---@field private directory native.Fd
local Uppers = {}
Uppers.__index = Uppers

---@param directory native.Fd the upper root, locked
---@param spawner sandbox.Spawner
---@param reserve_bytes number? of the disk
---@return session.Uppers
function M.new(directory, spawner, reserve_bytes)
  return setmetatable({
    directory = directory,
    spawner = spawner,
    disk = disks.new(directory, reserve_bytes),
    removing = {},
    measuring = semaphore.new(MAX_MEASURING),
    locks = setmetatable({}, { __mode = "v" }),
  }, Uppers)
end

--- The ids of the sessions that have anything in an upper root.
---@param root string
---@return string[]
function M.ids_in(root)
  local ids = {}
  for _, name in ipairs(fs.list(root) or {}) do
    local id = name:match("^[^.]*")
    ids[#ids + 1] = id:find(SESSION_ID) and id ~= ids[#ids] and id or nil
  end
  return ids
end

--- Returns neither if there is no record.
---@param root string
---@param id string
---@return session.UpperRecord? record, string? problem
function M.read_record(root, id)
  local path = root .. "/" .. id .. ".json"
  local text, problem = fs.read(path, MAX_RECORD_BYTES)
  if not text then
    return nil, uv.fs_lstat(path) and problem or nil
  end
  local record = json.decode(text, { bytes = true })
  local is_sound = json.type(record) == "object" and record.format == FORMAT
  for name, wanted in pairs(is_sound and FIELD_TYPES or {}) do
    is_sound = is_sound and (type(record[name]) == wanted or record[name] == nil and IS_OPTIONAL[name])
  end
  for _, workspace in ipairs(is_sound and record.workspaces or {}) do
    for _, name in ipairs({ "path", "source", "upper" }) do
      is_sound = is_sound and type(workspace) == "table" and type(workspace[name]) == "string"
    end
  end
  if not is_sound or not record.workspaces[1] then
    return nil, "its record is damaged or of a later format"
  end
  record.session_id = id
  return record
end

--- Those that can be read.
---@param root string
---@return session.UpperRecord[]
function M.records_in(root)
  local records = {}
  for _, id in ipairs(M.ids_in(root)) do
    records[#records + 1] = M.read_record(root, id)
  end
  return records
end

--- Of a session that has ended.
---@param record session.UpperRecord
---@return number
function M.expiry_ms(record)
  return (record.committed_at_ms or record.ended_at_ms or clock.now_ms()) + record.retain_seconds * 1000
end

--- For the owner of a session that has ended.
---@param record session.UpperRecord
---@return string
function M.describe(record)
  local what = record.has_changes == false and "its last commit can be undone" or "its changes are kept"
  local expiry = clock.rfc3339(M.expiry_ms(record)):gsub("%.%d+", "")
  return ("%s until %s; see `airlock session list`"):format(what, expiry)
end

---@param name string?
---@return string
function Uppers:path(name)
  return self.directory:path() .. (name and "/" .. name or "")
end

---@param record session.UpperRecord
---@return string name, string text
local function file_of(record)
  record.format = FORMAT
  return record.session_id .. ".json", assert(json.encode(record, { bytes = true })) .. "\n"
end

--- The record appears whole or not at all, and is on disk before this returns.
---@param record session.UpperRecord
---@return true? saved, string? message
function Uppers:save(record)
  return durable.save(self.directory, file_of(record))
end

--- Makes a new session's directory. Its record is written meanwhile, and a sync is not waited for.
---@param record session.UpperRecord
---@param syncs boolean
---@return task.Future saved of what `save` returns
function Uppers:begin(record, syncs)
  local saved, name, text = task.future(), file_of(record)
  local made, problem = task.await_fs(uv.fs_mkdir, self:path(record.session_id), PRIVATE_DIRECTORY)
  task.start(function()
    if not made then
      return saved:resolve(nil, fs.describe("create", record.session_id, problem))
    end
    saved:resolve(durable.save_unsynced(self.directory, name, text))
    if syncs then
      durable.flush(self.directory, name)
    end
  end)
  return saved
end

---@private
---@param id string
---@return semaphore.Semaphore
function Uppers:lock(id)
  local lock = self.locks[id] or semaphore.new()
  self.locks[id] = lock
  return lock
end

--- Runs `body` while a session's uppers cannot be removed. Raises the API's 404 if they have been.
---@param id string
---@param alone boolean
---@param body function
---@return any ... what `body` returns
function Uppers:hold(id, alone, body)
  return self:lock(id):hold(alone, function()
    if self.removing[id] or not uv.fs_lstat(self:path(id)) then
      errors.raise("session_not_found", "the session's changes are no longer kept")
    end
    return body()
  end)
end

---@private
---@param name string a directory beneath the upper root
---@param clear boolean
---@return sandbox.FileWorker? worker, string? problem
function Uppers:worker(name, clear)
  local started, worker =
    pcall(workers.start, self.spawner, { type = "upper", name = "/" .. name, clear = clear })
  return started and worker or nil, not started and errors.message_of(worker) or nil
end

---@param worker sandbox.FileWorker
---@param record session.UpperRecord
---@return session.UpperSize? size, string? problem
local function measure(worker, record)
  local size, began_ms = { bytes = 0, files = 0, undo_bytes = 0 }, uv.now()
  for _, workspace in ipairs(record.workspaces) do
    local top = pathname.base_name(workspace.upper)
    local upper = worker:send({ type = "measure", path = top .. "/upper" }):wait()
    local undo = worker:send({ type = "measure", path = top .. "/undo" }):wait()
    if not upper.bytes or not undo.bytes then
      return nil, upper.text or undo.text
    end
    size.bytes = size.bytes + math.max(tonumber(upper.bytes) or 0, upper.files * disks.MIN_FILE_BYTES)
    size.files, size.undo_bytes = size.files + upper.files, size.undo_bytes + undo.bytes
  end
  size.took_ms = uv.now() - began_ms
  return size
end

---@param record session.UpperRecord
---@return session.UpperSize? size, string? problem
function Uppers:measure(record)
  return self.measuring:take(function()
    local worker, problem = self:worker(record.session_id, false)
    if not worker then
      return nil, problem
    end
    local size, why = measure(worker, record)
    worker:close()
    return size, why
  end)
end

--- Removes what is in a directory beneath the upper root, as far as it can.
---@param name string
---@return string? problem
function Uppers:clear(name)
  local worker, problem = self:worker(name, true)
  if worker then
    worker.gone:wait()
    worker:close()
  end
  return problem
end

---@private
---@param id string
---@return string? problem
function Uppers:try_to_remove(id)
  local cause = self:clear(id)
  local removed, problem = task.await_fs(uv.fs_rmdir, self:path(id))
  if not removed and not tostring(problem):find("^ENOENT") then
    return cause or problem
  end
end

--- The record goes first, so that a half-removed upper is an orphan and never looks whole. The session's own
--- file worker may still be writing, or descriptors may be short, so a failure is tried again: at once, then
--- at growing intervals, and at the next start.
---@param id string
---@param why string
---@param later_s number?
function Uppers:remove(id, why, later_s)
  local tried, problem = task.future(), nil
  self.removing[id] = tried
  self:lock(id):hold(true, function()
    task.await_fs(uv.fs_unlink, self:path(id .. ".json"))
  end)
  for try = 1, QUICK_TRIES do
    problem = self:try_to_remove(id)
    if not problem then
      self.removing[id] = nil
      log.info("upper_removed", { session_id = id, reason = why })
      return tried:resolve()
    end
    task.sleep(try * QUICK_PAUSE_S)
  end
  local wait_s = later_s or LATER_S
  log.warn("upper_not_removed", { session_id = id, message = problem, retry_in_s = wait_s })
  task.after(wait_s, function()
    self:remove(id, why, 2 * wait_s)
  end)
  self.removing[id] = true
  tried:resolve()
end

--- Returns once the removals that are under way have had their first tries.
function Uppers:wait_for_removals()
  local under_way = {}
  for _, tried in pairs(self.removing) do
    under_way[#under_way + 1] = tried ~= true and tried or nil
  end
  for _, tried in ipairs(under_way) do
    tried:wait()
  end
end

return M
