--- Holds a session's uppers on disk to their size. Nothing there can refuse a write, so they are measured.
--- An upload has no name until it is whole, so no walk finds it; it claims its space instead.
local errors = require("host.errors")
local limits = require("policy.limits")
local task = require("host.task")
local uv = require("luv")

local M = {}

local SHORTEST_WAIT_S, LONGEST_IDLE_WAIT_S = 0.1, 2
--- Measuring a large tree takes at most about a fifth of a core.
local REST_PER_WORK = 4
local MOST_FAILURES = 3

---@class session.Monitor
---@field private session session.Session
---@field private uppers session.Uppers
---@field private max_bytes number
---@field private setting string where that comes from
---@field private stored_bytes number as last measured, and the uploads since
---@field private claimed_bytes number
---@field private worker backend.Worker?
---@field private unlinked number[] the last two measures of files that are deleted but still open
---@field private is_asking boolean?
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
    max_bytes = max_bytes,
    setting = setting,
    stored_bytes = 0,
    claimed_bytes = 0,
    unlinked = { 0, 0 },
  }, Monitor)
end

--- The session can delay its answer, so no walk waits for one. The lesser of two counts, or a file that is
--- deleted right after a walk would count twice.
---@private
---@return number
function Monitor:unlinked_bytes()
  local directories = {}
  for _, workspace in ipairs(self.session.workspaces) do
    directories[#directories + 1] = workspace.upper and workspace.path or nil
  end
  if not self.is_asking then
    self.is_asking = true
    task.start(function()
      self.unlinked = { self.unlinked[2], self.session.shell:unlinked_bytes(directories) }
      self.is_asking = false
    end)
  end
  return math.min(self.unlinked[1], self.unlinked[2])
end

---@private
---@return number? bytes, string? problem
function Monitor:measure()
  if self.session.dead_reason then
    return nil, self.session.dead_reason
  elseif not self.worker or self.worker.gone.values then
    local started, worker = pcall(self.uppers.worker, self.uppers, self.session.id, false)
    if not started then
      return nil, errors.message_of(worker)
    end
    self:close()
    self.worker = worker
  end
  local unlinked = self:unlinked_bytes()
  local answer = self.worker:send({ type = "measure" }):wait()
  local bytes = answer.bytes and tonumber(answer.bytes) + unlinked
  self.stored_bytes = bytes or self.stored_bytes
  return bytes, answer.text
end

---@private
function Monitor:close()
  if self.worker then
    self.worker:close()
  end
end

---@private
---@return string
function Monitor:describe_limit()
  return limits.format_size(self.max_bytes) .. " (" .. self.setting .. ")"
end

--- Raises a 413 if that many more bytes do not fit. Otherwise they count until they are released.
---@param bytes number
function Monitor:claim(bytes)
  local function fits()
    return self.stored_bytes + self.claimed_bytes + bytes <= self.max_bytes
  end
  -- Files may have been removed since the last walk.
  if not fits() and not (self:measure() and fits()) then
    self.session:check_alive()
    errors.raise(413, "TOO_LARGE", "the upload would take the session's upper past " .. self:describe_limit())
  end
  self.claimed_bytes = self.claimed_bytes + bytes
end

--- They are taken for stored until the next walk knows better.
---@param bytes number
function Monitor:release(bytes)
  self.claimed_bytes, self.stored_bytes = self.claimed_bytes - bytes, self.stored_bytes + bytes
end

--- Only the session's end cuts it short: a delete, and the server's exit, wait for the monitor.
---@private
---@param seconds number
function Monitor:rest(seconds)
  local until_ns = uv.hrtime() + seconds * 1e9
  while seconds > 0 and not self.session.dead_reason do
    self.session:wait_for_activity(seconds)
    seconds = (until_ns - uv.hrtime()) / 1e9
  end
end

--- Runs in a task until the session ends, or ends it.
function Monitor:watch()
  local session, last_bytes, wait_s, failures = self.session, nil, SHORTEST_WAIT_S, 0
  while not session.dead_reason do
    local began = uv.hrtime()
    local bytes, problem = self:measure()
    failures = bytes and 0 or failures + 1
    if failures == MOST_FAILURES then
      session:stop("its upper cannot be measured: " .. tostring(problem))
    elseif bytes and bytes > self.max_bytes then
      session:stop("its upper grew past " .. self:describe_limit())
    elseif not session.dead_reason then
      local is_quiet = bytes and bytes == last_bytes and not session.busy
      wait_s = is_quiet and math.min(2 * wait_s, LONGEST_IDLE_WAIT_S) or SHORTEST_WAIT_S
      last_bytes = bytes
      self:rest((uv.hrtime() - began) / 1e9 * REST_PER_WORK)
      session:wait_for_activity(wait_s)
    end
  end
  self:close()
end

return M
