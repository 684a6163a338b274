--- The sessions of a server: creating, finding and deleting them.
local admission = require("host.session.admission")
local clock = require("host.clock")
local errors = require("host.api.errors")
local limits = require("policy.limits")
local log = require("host.log")
local monitor = require("host.session.monitor")
local sessions = require("host.session.session")
local task = require("host.task")
local uuid = require("host.uuid")

local M = {}

M.DEFAULT_UPPER_BYTES = 2 * 1024 ^ 3

---@class session.RegistryParts
---@field builder session.Builder?
---@field rules session.Rules
---@field shell_program native.Fd?
---@field uppers session.Uppers? nil without a usable upper root
---@field upper_max_bytes number
---@field max_sessions integer
---@field unavailable string? why no session can be created

---@class session.Registry: session.RegistryParts
---@field private by_id table<string, session.Session>
---@field private count integer also those being created or cleaned up
---@field private emptied task.Future?
local Registry = {}
Registry.__index = Registry

---@param parts session.RegistryParts
---@return session.Registry
function M.new(parts)
  local registry = { by_id = {}, count = 0 }
  for name, part in pairs(parts) do
    registry[name] = part
  end
  return setmetatable(registry, Registry)
end

--- Raises the API's 404.
---@param id string
---@return session.Session
function Registry:get(id)
  return self.by_id[id] or errors.raise(404, "SESSION_NOT_FOUND", "there is no such session")
end

---@return session.Session[] oldest first
function Registry:list()
  local all = {}
  for _, session in pairs(self.by_id) do
    all[#all + 1] = session
  end
  table.sort(all, function(a, b)
    return a.id < b.id
  end)
  return all
end

--- Names the uppers that go on disk. Without an upper root, those that nobody asked to retain stay in memory.
---@private
---@param id string
---@param spec session.Spec
---@return session.UpperRecord? record if any is on disk
function Registry:name_uppers(id, spec)
  if spec.persist and not self.uppers then
    errors.invalid("workspace.persist needs a usable upper root; see the server's --upper-root")
  elseif spec.persist and (spec.persist.max_size_bytes or 0) > self.upper_max_bytes then
    local most = limits.format_size(self.upper_max_bytes)
    errors.invalid("workspace.persist.max_size_bytes is above the server's --upper-max-bytes of " .. most)
  end
  local on_disk = {}
  for index, workspace in ipairs(spec.workspaces) do
    if workspace.on_disk and self.uppers then
      workspace.upper = "/" .. id .. "/" .. index
      on_disk[#on_disk + 1] =
        { path = workspace.path, source = workspace.source, upper = workspace.upper:sub(2) }
    end
  end
  local retain_seconds = spec.persist and spec.persist.retain_seconds or 0
  local record =
    { session_id = id, workspaces = on_disk, created_at_ms = clock.now_ms(), retain_seconds = retain_seconds }
  return #on_disk > 0 and record or nil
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
    local wanted = session.spec.persist and session.spec.persist.max_size_bytes
    local max_bytes = wanted or math.min(M.DEFAULT_UPPER_BYTES, self.upper_max_bytes)
    monitor.watch(session, self.uppers:worker(session.id, false), max_bytes)
    session.gone:wait()
    self.uppers:retain(record)
  end
  session.deleted:wait()
  self:release_place()
end

---@private
---@param id string
---@param spec session.Spec
---@return session.Session
function Registry:start(id, spec)
  local blueprint = self.builder:design(spec, self.rules)
  local record = self:name_uppers(id, spec)
  local warnings = admission.warnings(blueprint.shares)
  local built, sandbox = pcall(function()
    if record and spec.persist then
      assert(self.uppers:save(record))
    end
    return self.builder:build(blueprint)
  end)
  if not built then
    if record then
      self.uppers:remove(id, "its session did not start")
    end
    error(sandbox, 0)
  end
  local session = sessions.start(id, blueprint, sandbox, self.shell_program, function()
    task.start(self.delete, self, id, "it was idle")
  end)
  session.warnings, self.by_id[id] = warnings, session
  task.start(self.look_after, self, session, record)
  return session
end

---@param spec session.Spec
---@return session.Session
function Registry:create(spec)
  if self.unavailable then
    errors.raise(503, "SERVICE_UNAVAILABLE", self.unavailable)
  elseif self.count >= self.max_sessions then
    local message = "the server has its %d sessions; delete one, or raise --max-sessions"
    errors.raise(503, "SERVICE_UNAVAILABLE", message:format(self.max_sessions))
  end
  self.count = self.count + 1
  local started, session = pcall(self.start, self, uuid.new(), spec)
  if not started then
    self:release_place()
    error(session, 0)
  end
  log.info(
    "session_created",
    { session_id = session.id, profile = spec.profile, workspace = spec.workspaces[1].path }
  )
  if self.unavailable then
    self:delete(session.id, self.unavailable)
    errors.raise(503, "SERVICE_UNAVAILABLE", self.unavailable)
  end
  return session
end

--- Returns once every process of the session is gone.
---@param id string
---@param reason string
function Registry:delete(id, reason)
  local session = self:get(id)
  self.by_id[id], session.on_idle = nil, nil
  session:stop_idle_timer()
  session:stop(reason)
  session.gone:wait()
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
