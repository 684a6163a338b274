--- Holds a session's uppers on disk to their size, by stopping the runs that write past it. A walk of the
--- uppers is costly, so one is made when the whole disk has grown by as much as the session has left. Someone
--- who frees space can hide that growth, so there is also one now and then.
--- An upload has no name until it is whole, so no walk finds it; it claims its space instead.
local errors = require("base.errors")
local limits = require("policy.limits")
local log = require("base.log")
local semaphore = require("base.semaphore")
local task = require("base.task")
local uv = require("luv")

local M = {}

local BUSY_INTERVAL_MS, MAX_IDLE_INTERVAL_MS, IDLE_BACKOFF = 1000, 300 * 1000, 4
--- Measuring a large tree takes at most about a fifth of a core.
local REST_PER_WORK = 4
--- Removing a file of the workspace takes a little room in the upper.
local ROOM_TO_REMOVE_BYTES = 256 * 1024
--- A run that wrote this much of the growth is one of its causes.
local WRITER_SHARE = 1 / 8
--- If stopping single runs this often has not ended the growth, every process is stopped.
local MAX_SELECTIVE_STOPS = 2
--- The session can delay the answers of its PID 1.
local ANSWER_S = 0.2
--- Each of these can copy a whole file of the workspace into the upper, or make a directory there.
local WRITING_CALLS =
  { ["live.replace"] = true, ["live.permissions"] = true, ["live.move"] = true, ["live.directory"] = true }

---@class session.Monitor
---@field stored_bytes number as last measured, and the uploads since
---@field undo_bytes number as last measured; no part of the session's size
---@field private session session.Session
---@field private uppers session.Uppers
---@field private disk session.Disk
---@field private max_bytes number
---@field private setting string where that comes from
---@field private allowed_bytes number above `max_bytes` while the session is over that, so that it can shrink
---@field private claimed_bytes number
---@field private problem string? why the last walk failed, so that `stored_bytes` is only an upper bound
---@field private grown_before number? the disk's `grown_bytes` at the last walk; nil until the first use
---@field private interval_ms number
---@field private due_ms number
---@field private rested_ms number
---@field private checks semaphore.Semaphore
---@field private stops integer since the last run began
---@field private unlinked task.Future? an answer that PID 1 still owes
---@field private stopping_since_ms number? likewise
---@field private writing_calls integer file calls in progress that take room
---@field private has_ended_worker boolean? since the last of those began
---@field private began_on_full_disk boolean? of the last run
---@field private is_barred boolean? it wrote to a full disk, and gets no run until there is room
local Monitor = {}
Monitor.__index = Monitor

---@param session session.Session
---@param uppers session.Uppers
---@param max_bytes number
---@param setting string
---@return session.Monitor
function M.new(session, uppers, max_bytes, setting)
  return setmetatable({
    session = session,
    uppers = uppers,
    disk = uppers.disk,
    max_bytes = max_bytes,
    allowed_bytes = max_bytes,
    setting = setting,
    stored_bytes = 0,
    undo_bytes = 0,
    claimed_bytes = 0,
    interval_ms = BUSY_INTERVAL_MS,
    due_ms = math.huge,
    rested_ms = 0,
    checks = semaphore.new(1),
    stops = 0,
    writing_calls = 0,
  }, Monitor)
end

--- For when a run or a file call begins or ends.
function Monitor:note_activity()
  self.interval_ms, self.due_ms = BUSY_INTERVAL_MS, math.min(self.due_ms, uv.now() + BUSY_INTERVAL_MS)
  if not self.grown_before and not self.session.dead_reason then
    self.disk:read()
    self.grown_before = self.disk.grown_bytes
    self.disk:add(self)
  end
end

--- Of files that are deleted but still open.
---@private
---@return number
function Monitor:unlinked_bytes()
  if self.unlinked then
    return 0
  end
  local directories, answer = {}, task.future()
  for _, workspace in ipairs(self.session.record.workspaces) do
    directories[#directories + 1] = workspace.path
  end
  self.unlinked = answer
  task.start(function()
    local bytes = self.session.shell:unlinked_bytes(directories)
    self.unlinked = nil
    answer:resolve(bytes)
  end)
  return answer:wait_at_most(ANSWER_S, 0)
end

--- If the walk fails, all that the disk has gained is taken for the session's.
---@private
function Monitor:measure()
  self.disk:read()
  local grown, unlinked = self.disk.grown_bytes, self:unlinked_bytes()
  local size, problem = self.uppers:measure(self.session.record)
  -- The lesser of two counts, or a file that is deleted during the walk could count twice.
  unlinked = unlinked > 0 and math.min(unlinked, self:unlinked_bytes()) or 0
  if size then
    self.stored_bytes, self.undo_bytes = size.bytes + unlinked, size.undo_bytes
    self.rested_ms = uv.now() + size.took_ms * REST_PER_WORK
  else
    self.stored_bytes = self.stored_bytes + grown - (self.grown_before or grown)
  end
  self.interval_ms = self.session.busy and BUSY_INTERVAL_MS
    or math.min(self.interval_ms * IDLE_BACKOFF, MAX_IDLE_INTERVAL_MS)
  self.problem, self.grown_before, self.due_ms =
    problem, self.grown_before and grown, uv.now() + self.interval_ms
end

---@private
---@return string
function Monitor:describe_limit()
  return limits.format_size(self.max_bytes) .. " (" .. self.setting .. ")"
end

---@private
---@return string
function Monitor:describe_excess()
  if self.problem then
    local text = "the session's changes may be past %s, and cannot be measured: %s; remove what is too deep"
    return text:format(self:describe_limit(), self.problem)
  end
  return ("the session's changes grew past %s; remove files to go on"):format(self:describe_limit())
end

--- Measures, and stops the writers if there is too much. Only within `checks`.
---@private
---@return string? excess
function Monitor:check()
  local shell, before = self.session.shell, self.stored_bytes
  self:measure()
  local excess = self.stored_bytes > self.allowed_bytes and self:describe_excess() or nil
  if not excess then
    shell:reset_writes()
    self.allowed_bytes = math.min(self.allowed_bytes, self.stored_bytes + ROOM_TO_REMOVE_BYTES)
  else
    log.warn("upper_full", { session_id = self.session.id, message = excess })
    self.stops = self.stops + (self.problem and 0 or 1)
    local share = math.max(1, (self.stored_bytes - before) * WRITER_SHARE)
    shell:stop_writers(self.stops > MAX_SELECTIVE_STOPS and 0 or share, excess)
    self:measure()
    self.allowed_bytes = self.stored_bytes + ROOM_TO_REMOVE_BYTES
  end
  self.allowed_bytes = self.stored_bytes > self.max_bytes and self.allowed_bytes or self.max_bytes
  return excess
end

---@private
---@return boolean
function Monitor:may_be_over()
  return self.stored_bytes + self.disk.grown_bytes - self.grown_before > self.allowed_bytes
end

--- The disk calls it. Does not wait.
function Monitor:check_if_due()
  -- What a commit adds is no run's doing.
  local now, is_free = uv.now(), self.checks:count() == 0 and not self.session.lock.is_held_exclusively
  if is_free and now >= self.rested_ms and (now >= self.due_ms or self:may_be_over()) then
    task.start(self.checks.take, self.checks, self.check, self)
  end
end

--- A run can be over before the next check would have stopped it.
---@return string? failure
function Monitor:check_finished_run()
  if self.session.dead_reason or not self.grown_before then
    return nil
  end
  self.disk:read()
  if not (self:may_be_over() or self.allowed_bytes > self.max_bytes or self.checks:count() > 0) then
    return nil
  end
  local allowed = self.allowed_bytes
  self.checks:take(self.check, self)
  return not self.problem and self.stored_bytes > allowed and self:describe_excess() or nil
end

--- The spawner kills a sandbox's file worker when it is asked for another.
---@private
function Monitor:end_file_worker()
  local socket = not self.session.dead_reason and self.session.sandbox:start_worker(true)
  if socket then
    socket:close()
    self.has_ended_worker = true
  end
end

--- The disk calls it each time that it has lost another `step_bytes` of its margin. Does not wait.
---@param level session.DiskLevel? nil on entering the margin
---@param step_bytes number
function Monitor:on_disk_filling(level, step_bytes)
  local session, since_ms = self.session, self.stopping_since_ms
  if not level then
    return session.shell:reset_writes()
  elseif since_ms and level == "exhausted" and uv.now() - since_ms > ANSWER_S * 1000 then
    return session:stop(self.disk:describe())
  elseif since_ms then
    return
  end
  self.stopping_since_ms, self.is_barred = uv.now(), self.began_on_full_disk
  if self.writing_calls > 0 and level ~= "low" then
    self:end_file_worker()
  end
  task.start(function()
    local reason = self.disk:describe() .. "; remove files to go on"
    session.shell:stop_writers(level == "low" and step_bytes * WRITER_SHARE or 0, reason)
    self.stopping_since_ms = nil
  end)
end

--- Each writer gets a little way before it is stopped. So near the reserve, a session gets runs, in which it
--- can remove files, only until one of them has written.
---@return string? refusal
function Monitor:begin_run()
  self.stops, self.began_on_full_disk = 0, self.disk:is_near_reserve()
  self.is_barred = self.is_barred and self.began_on_full_disk
  local remedy = "; make room on it, or remove files with `airlock session discard` or the file routes"
  return self.is_barred and self.disk:describe() .. remedy or nil
end

--- As the session's `file_call`, but raises a 507 if that takes room that the disk cannot give.
---@param request table
---@return table answer
function Monitor:file_call(request)
  if not WRITING_CALLS[request.type] then
    return self.session:file_call(request)
  elseif self.disk:is_near_reserve() then
    errors.raise("insufficient_storage", self.disk:describe())
  end
  self.stops, self.writing_calls, self.has_ended_worker = 0, self.writing_calls + 1, false
  local was_sent, answer = pcall(self.session.file_call, self.session, request)
  self.writing_calls = self.writing_calls - 1
  if not was_sent then
    error(answer, 0)
  elseif answer.type == "failed" and self.has_ended_worker then
    errors.raise("insufficient_storage", self.disk:describe())
  end
  return answer
end

--- Raises a 413 or 507 if that many more bytes do not fit. Otherwise they count until they are released.
---@param bytes number
function Monitor:claim(bytes)
  local function fits()
    return self.stored_bytes + self.claimed_bytes + bytes <= self.max_bytes
  end
  if not self.disk:has_room_for(bytes) then
    errors.raise("insufficient_storage", self.disk:describe())
  elseif not fits() then
    -- Files may have been removed since the last walk.
    self.checks:take(self.check, self)
  end
  if not fits() then
    self.session:check_alive()
    errors.raise("too_large", "the upload would take the session's upper past " .. self:describe_limit())
  end
  self.claimed_bytes = self.claimed_bytes + bytes
end

--- They are taken for stored until the next walk knows better.
---@param bytes number
function Monitor:release(bytes)
  self.claimed_bytes, self.stored_bytes = self.claimed_bytes - bytes, self.stored_bytes + bytes
end

--- For when a commit, an undo or a discard has changed the uppers, which is no run's doing.
function Monitor:measure_again()
  self.checks:take(function()
    self:measure()
    local is_over = self.stored_bytes > self.max_bytes
    self.allowed_bytes = is_over and self.stored_bytes + ROOM_TO_REMOVE_BYTES or self.max_bytes
  end)
end

function Monitor:stop()
  self.disk:remove(self)
end

return M
