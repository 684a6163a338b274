--- Uppers on disk. The spawner makes `<id>/<n>/` beneath the upper root for a session's nth workspace. The
--- host keeps `<id>.json` beside it if the upper is to be retained; without that, it is removed once its
--- session is gone.
local clock = require("host.clock")
local durable = require("host.durable")
local errors = require("host.errors")
local fs = require("host.fs")
local json = require("host.json")
local locks = require("host.session.lock")
local log = require("host.log")
local task = require("host.task")
local uv = require("luv")
local workers = require("host.backend.worker")

local M = {}

local FORMAT = 1
local QUICK_TRIES, QUICK_PAUSE_S, LATER_S = 4, 0.05, 5
local SESSION_ID = "^" .. ("x"):rep(8) .. "-xxxx-xxxx-xxxx-" .. ("x"):rep(12) .. "$"
SESSION_ID = SESSION_ID:gsub("[x-]", "%%%0")

---@class session.UpperRecord: session.Origin
---@field format integer
---@field session_id string
---@field workspaces {path: string, source: string, upper: string}[]
---@field created_at_ms integer
---@field retain_seconds integer
---@field ended_at_ms integer?

---@class session.Uppers
---@field retained table<string, session.UpperRecord> of sessions that have ended
---@field private locks table<string, session.Lock>
---@field private removing table<string, true>
---@field private directory native.Fd
---@field private spawner backend.Spawner
local Uppers = {}
Uppers.__index = Uppers

---@param directory native.Fd the upper root, locked
---@param spawner backend.Spawner
---@return session.Uppers
function M.new(directory, spawner)
  local locks_in_use = setmetatable({}, { __mode = "v" })
  return setmetatable(
    { directory = directory, spawner = spawner, retained = {}, removing = {}, locks = locks_in_use },
    Uppers
  )
end

---@private
---@param name string
---@return string
function Uppers:path(name)
  return self.directory:path() .. "/" .. name
end

--- The record appears whole or not at all, and is on disk before this returns.
---@param record session.UpperRecord
---@return true? saved, string? message
function Uppers:save(record)
  record.format = FORMAT
  local text = assert(json.encode(record, { bytes = true })) .. "\n"
  return durable.save(self.directory, record.session_id .. ".json", text)
end

---@private
---@param id string
---@return session.Lock
function Uppers:lock(id)
  local lock = self.locks[id] or locks.new()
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
      errors.raise(404, "SESSION_NOT_FOUND", "the session's changes are no longer kept")
    end
    return body()
  end)
end

--- Starts a file worker in a session's uppers. Raises if it cannot.
---@param id string
---@param clear boolean
---@return backend.Worker
function Uppers:worker(id, clear)
  return workers.start(self.spawner, { type = "upper", name = "/" .. id, clear = clear })
end

---@private
---@param id string
---@return string? problem
function Uppers:try_to_remove(id)
  local started, worker = pcall(self.worker, self, id, true)
  local cause = not started and errors.message_of(worker) or nil
  if started then
    worker.gone:wait()
    worker:close()
  end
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
  self.retained[id], self.removing[id] = nil, true
  self:lock(id):hold(true, function()
    task.await_fs(uv.fs_unlink, self:path(id .. ".json"))
  end)
  local problem
  for try = 1, QUICK_TRIES do
    problem = self:try_to_remove(id)
    if not problem then
      self.removing[id] = nil
      return log.info("upper_removed", { session_id = id, reason = why })
    end
    task.sleep(try * QUICK_PAUSE_S)
  end
  local wait_s = later_s or LATER_S
  log.warn("upper_not_removed", { session_id = id, message = problem, retry_in_s = wait_s })
  task.after(wait_s, function()
    self:remove(id, why, 2 * wait_s)
  end)
end

--- Keeps the uppers of a session that has ended, until they expire.
---@param record session.UpperRecord
function Uppers:retain(record)
  local id = record.session_id
  if not record.ended_at_ms and record.retain_seconds > 0 then
    record.ended_at_ms, self.retained[id] = clock.now_ms(), record
    local saved, problem = self:save(record)
    if not saved then
      log.warn("upper_record_not_saved", { session_id = id, message = problem })
    end
  end
  local left_s = record.retain_seconds - (clock.now_ms() - (record.ended_at_ms or 0)) / 1000
  if left_s <= 0 then
    return self:remove(id, "expired")
  end
  self.retained[id] = record
  task.after(left_s, function()
    self:remove(id, "expired")
  end)
end

---@private
---@param id string
function Uppers:recover(id)
  local text, problem = fs.read(self:path(id .. ".json"), 1024 * 1024)
  if not text and not uv.fs_lstat(self:path(id .. ".json")) then
    return self:remove(id, "orphaned")
  end
  local record = text and json.decode(text, { bytes = true })
  if
    json.type(record) == "object"
    and record.format == FORMAT
    and type(record.retain_seconds) == "number"
    and type(record.since) == "string"
    and type(record.workspaces) == "table"
    and type(record.mounts) == "table"
  then
    record.session_id = id
    return self:retain(record)
  end
  -- It may be someone's only copy of their work, written by a later version.
  log.warn(
    "upper_left_alone",
    { session_id = id, message = problem or "its record is damaged or of a later format" }
  )
end

--- At start: a session that was live when the last server died is retained from now.
function Uppers:recover_all()
  local seen = {}
  for _, name in ipairs(fs.list(self.directory:path()) or {}) do
    local id = name:match("^[^.]*")
    if id:find(SESSION_ID) and not seen[id] then
      seen[id] = true
      task.await_fs(uv.fs_unlink, self:path(id .. ".json.new"))
      self:recover(id)
    end
  end
end

return M
