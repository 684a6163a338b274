--- The sessions of a server: creating, finding and deleting them.
local admission = require("host.session.admission")
local builders = require("host.session.builder")
local clock = require("host.clock")
local descriptors = require("host.descriptors")
local errors = require("host.errors")
local file_time = require("host.changes.file_time")
local limits = require("policy.limits")
local log = require("host.log")
local monitor = require("host.session.monitor")
local overlays = require("host.changes.overlay")
local process = require("native.process")
local sessions = require("host.session.session")
local tables = require("host.tables")
local task = require("host.task")
local uuid = require("host.uuid")

local M = {}

M.DEFAULT_UPPER_BYTES = 2 * 1024 ^ 3
--- Descriptors: what a session takes, and what is left for those that exist to work with.
local PER_SESSION, KEPT_FOR_WORK = 10, 32

---@class session.RegistryParts
---@field builder session.Builder?
---@field deployments deployment.Slot
---@field rules session.Rules
---@field uppers session.Uppers? nil without a usable upper root
---@field upper_max_bytes number
---@field max_sessions integer
---@field unavailable string? why no session can be created

---@class session.Registry: session.RegistryParts
---@field memory_lacks_marks boolean? so every upper goes on disk
---@field private by_id table<string, session.Session>
---@field private count integer also those being created or cleaned up
---@field private leaving table<session.Session, task.Future> deleted, until their places are free
---@field private starting integer
---@field private last_number integer
---@field private emptied task.Future?
local Registry = {}
Registry.__index = Registry

---@param parts session.RegistryParts
---@return session.Registry
function M.new(parts)
  local registry = { by_id = {}, leaving = {}, count = 0, starting = 0, last_number = 0 }
  for name, part in pairs(parts) do
    registry[name] = part
  end
  return setmetatable(registry, Registry)
end

---@param id string
---@return session.Session?
function Registry:find(id)
  return self.by_id[id]
end

--- Raises the API's 404.
---@param id string
---@return session.Session
function Registry:get(id)
  return self.by_id[id] or errors.raise(404, "SESSION_NOT_FOUND", "there is no such session")
end

---@return session.Session[] oldest first
function Registry:list()
  return tables.values_by(self.by_id, "number")
end

--- Names the uppers that go on disk. Without an upper root, those that nobody asked to retain stay in memory.
---@private
---@param id string
---@param spec session.Spec
---@param origin session.Origin
---@return session.UpperRecord? record if any is on disk
function Registry:name_uppers(id, spec, origin)
  if spec.persist and not self.uppers then
    errors.invalid("workspace.persist needs a usable upper root; see the server's --upper-root")
  elseif spec.persist and (spec.persist.max_size_bytes or 0) > self.upper_max_bytes then
    local most = limits.format_size(self.upper_max_bytes)
    errors.invalid("workspace.persist.max_size_bytes is above the server's --upper-max-bytes of " .. most)
  end
  local kept, is_any_on_disk = {}, false
  for index, workspace in ipairs(spec.workspaces) do
    local needs_disk = workspace.on_disk or self.memory_lacks_marks and workspace.mode == "overlay"
    if needs_disk and self.uppers then
      workspace.upper, is_any_on_disk = "/" .. id .. "/" .. index, true
      local listed = { path = workspace.path, source = workspace.source, upper = workspace.upper:sub(2) }
      kept[#kept + 1] = workspace.on_disk and listed or nil
    end
  end
  local retain_seconds = spec.persist and spec.persist.retain_seconds or 0
  local record =
    { session_id = id, workspaces = kept, created_at_ms = clock.now_ms(), retain_seconds = retain_seconds }
  record.since, record.app, record.mounts = origin.since, origin.app, origin.mounts
  return is_any_on_disk and record or nil
end

--- An upper that is on disk only because memory cannot hold it still has the profile's limit.
---@private
---@param session session.Session
---@return number bytes, string setting
function Registry:disk_limit(session)
  local wanted = session.spec.persist and session.spec.persist.max_size_bytes
  local bytes = wanted or math.min(M.DEFAULT_UPPER_BYTES, self.upper_max_bytes)
  local in_memory = tonumber(session.blueprint.decision.profile.session.upper_bytes) or math.huge
  for _, workspace in ipairs(session.workspaces) do
    if workspace.upper and not workspace.on_disk and in_memory <= bytes then
      return in_memory, "session.upper_bytes"
    end
  end
  return bytes, "persist.max_size_bytes"
end

---@private
function Registry:release_place()
  self.count = self.count - 1
  if self.count == 0 and self.emptied then
    self.emptied:resolve()
  end
end

---@private
---@param session session.Session
---@param record session.UpperRecord?
function Registry:look_after(session, record)
  if record then
    session.monitor = monitor.new(session, self.uppers, self:disk_limit(session))
    local _, problem = pcall(session.monitor.watch, session.monitor)
    session:stop("its upper cannot be measured: " .. errors.message_of(problem))
    session.gone:wait()
    if not session.spec.persist then
      session.deleted:wait() -- a dead session's changes can still be committed
    end
    self.uppers:retain(record)
  end
  session.retained:resolve()
  session.deleted:wait()
  session.deployment:release()
  self:release_place()
  local left = self.leaving[session]
  self.leaving[session] = nil
  left:resolve()
end

---@private
---@param id string
---@param spec session.Spec
---@param deployment deployment.Deployment
---@return session.Session
function Registry:start(id, spec, deployment)
  local blueprint = builders.design(spec, self.rules, deployment.policies)
  local since = #overlays.kept_by(spec) > 0 and file_time.next() or process.file_time()
  local origin = { since = since, app = deployment.policies:app_id(spec.app), mounts = {} }
  for index, share in ipairs(blueprint.shares) do
    origin.mounts[index] = share.target
  end
  local record = self:name_uppers(id, spec, origin)
  local warnings = admission.warnings(blueprint.shares)
  warnings[#warnings + 1] = admission.adopt_owner(blueprint, self.rules)
  local started, session = pcall(function()
    local sandbox = self.builder:build(blueprint)
    -- Only now, so that a crash never leaves a record of uppers that were not made.
    if record and spec.persist then
      local saved, problem = self.uppers:save(record)
      if not saved then
        sandbox.shell:close()
        sandbox:close()
        errors.unavailable("cannot record the session's upper: " .. problem)
      end
    end
    return sessions.start(id, blueprint, sandbox, function()
      self:delete(id, "it was idle")
    end)
  end)
  if not started then
    if record then
      self.uppers:remove(id, "its session did not start")
    end
    error(session, 0)
  end
  self.last_number = self.last_number + 1
  session.warnings, session.number, self.by_id[id] = warnings, self.last_number, session
  session.origin, session.deployment = origin, deployment
  task.start(self.look_after, self, session, record)
  return session
end

---@param spec session.Spec
---@return session.Session
function Registry:create(spec)
  -- A delete answers before the session's uppers on disk are removed, and its place is free only then.
  while self.count >= self.max_sessions and next(self.leaving) do
    select(2, next(self.leaving)):wait()
  end
  if self.unavailable then
    errors.unavailable(self.unavailable)
  elseif self.count >= self.max_sessions then
    local message = "the server has its %d sessions; delete one, or raise --max-sessions"
    errors.unavailable(message:format(self.max_sessions))
  end
  descriptors.need(KEPT_FOR_WORK + (self.starting + 1) * PER_SESSION)
  self.count, self.starting = self.count + 1, self.starting + 1
  local deployment = self.deployments:take()
  local started, session = pcall(self.start, self, uuid.random(), spec, deployment)
  self.starting = self.starting - 1
  if not started then
    deployment:release()
    self:release_place()
    error(session, 0)
  end
  log.info("session_created", {
    session_id = session.id,
    profile = spec.profile,
    workspace = spec.workspaces[1].path,
  })
  if self.unavailable then
    self:delete(session.id, self.unavailable)
    errors.unavailable(self.unavailable)
  end
  return session
end

--- Returns once every process of the session is gone, and what it asked to have kept can be found.
---@param id string
---@param reason string
function Registry:delete(id, reason)
  local session = self:get(id)
  self.by_id[id], session.on_idle, session.is_deleted = nil, nil, true
  self.leaving[session] = task.future()
  session:stop_idle_timer()
  session:stop(reason)
  session.shell:forget_runs()
  session.gone:wait()
  if session.spec.persist then
    session.retained:wait()
  end
  session.deleted:resolve()
end

--- Ends every session, and returns when their uppers are retained or removed.
---@param reason string
function Registry:stop(reason)
  self.unavailable, self.emptied = reason, task.future()
  for _, session in ipairs(self:list()) do
    task.start(self.delete, self, session.id, reason)
  end
  if self.count > 0 then
    self.emptied:wait()
  end
end

return M
