--- The sessions of a server: creating, finding and deleting them.
local admission = require("host.session.admission")
local builders = require("host.session.builder")
local clock = require("base.clock")
local errors = require("base.errors")
local fd_limit = require("base.fd_limit")
local limits = require("policy.limits")
local log = require("base.log")
local monitor = require("host.session.monitor")
local overlays = require("host.changes.overlay")
local process = require("native.process")
local retentions = require("host.session.retention")
local scans = require("host.changes.scan")
local scopes = require("host.session.scope")
local sessions = require("host.session.session")
local tables = require("base.tables")
local task = require("base.task")
local uppers = require("host.session.uppers")
local uuid = require("base.uuid")

local M = {}

M.DEFAULT_UPPER_BYTES = 2 * 1024 ^ 3
--- Descriptors: what a session takes, and what is left for those that exist to work with.
local PER_SESSION, KEPT_FOR_WORK = 10, 32
local IN_MEMORY = "the server has no usable --upper-root, so this session's changes are in memory, "
  .. "and are lost when the server stops"

---@class session.RegistryParts
---@field spawner sandbox.Spawner?
---@field builder session.Builder?
---@field deployments deployment.Slot
---@field audit scope.Audit? nil if it only tries out what works
---@field rules session.Rules
---@field uppers session.Uppers? nil without a usable upper root
---@field upper_max_bytes number
---@field retained_max_bytes number
---@field max_sessions integer
---@field unavailable string? why no session can be created

---@class session.Registry: session.RegistryParts
---@field memory_lacks_marks boolean? so every upper goes on disk
---@field retention session.Retention? if it has `uppers`
---@field disk session.Disk? likewise
---@field probe_again fun()? while a full disk keeps the server from finding out what works
---@field private by_id table<string, session.Session>
---@field private count integer also those being created or cleaned up
---@field private leaving table<session.Session, task.Future> closed, until their places are free
---@field private starting integer
---@field private last_number integer
---@field private emptied task.Future?
local Registry = {}
Registry.__index = Registry

---@param request session.Request
---@return session.Workspace[] workspaces those in the mode overlay
local function overlaid(request)
  local found = {}
  for _, workspace in ipairs(request.workspaces) do
    found[#found + 1] = workspace.mode == "overlay" and workspace or nil
  end
  return found
end

---@param parts session.RegistryParts
---@return session.Registry
function M.new(parts)
  local registry =
    tables.assign({ by_id = {}, leaving = {}, count = 0, starting = 0, last_number = 0 }, parts)
  registry.disk = registry.uppers and registry.uppers.disk
  registry.retention = registry.uppers and retentions.new(registry.uppers, registry.rules.private_paths)
  return setmetatable(registry, Registry)
end

---@param id string
---@return session.Session?
function Registry:find(id)
  return self.by_id[id]
end

--- What a session that has ended has left.
---@param id string
---@return session.UpperRecord?
function Registry:find_retained(id)
  return not self.by_id[id] and self.retention and self.retention:find(id) or nil
end

--- Raises the API's 404.
---@param id string
---@return session.Session
function Registry:get(id)
  local record = self:find_retained(id)
  local message = record and "the session has ended; " .. uppers.describe(record)
    or "there is no such session"
  return self.by_id[id] or errors.raise("session_not_found", message)
end

--- Of a session that is alive, dead or long gone. Raises the API's 404.
---@param id string
---@param wanted string? a workspace's path; by default the first
---@return changes.Overlay
function Registry:get_overlay(id, wanted)
  local record = self:find_retained(id)
  for _, overlay in ipairs(record and self.retention:overlays_of(record) or self:get(id).overlays) do
    if not wanted or wanted == overlay.path or wanted == overlay.source then
      return overlay
    end
  end
  local message = wanted and ("the session keeps no overlay's changes at '%s'"):format(wanted)
    or "only a workspace in the mode overlay has changes; see workspace.mode"
  return errors.raise("session_not_found", message) --[[@as changes.Overlay]]
end

---@return session.Session[] oldest first
function Registry:list()
  return tables.values_by(self.by_id, "number")
end

--- Of live sessions as last measured, and of those that have ended.
---@return number
function Registry:kept_bytes()
  local total = self.retention and self.retention:total_bytes() or 0
  for _, session in pairs(self.by_id) do
    total = total + (session.monitor and session.monitor.watch.bytes + session.monitor.undo_bytes or 0)
  end
  return total
end

--- Raises unless a further session may keep changes on disk.
---@private
function Registry:check_room()
  local remedy = "; `airlock session list` shows what is kept, and `airlock session discard ID` removes it"
  if not self.uppers.disk:has_room_for(0) then
    errors.unavailable(self.uppers.disk:describe() .. remedy)
  end
  local kept = self:kept_bytes()
  if kept > self.retained_max_bytes then
    local message = "sessions' changes take %s, more than the server's --retained-max-bytes of %s"
    errors.unavailable(
      message:format(limits.format_size(kept), limits.format_size(self.retained_max_bytes)) .. remedy
    )
  end
end

--- Names the uppers that go on disk. Without an upper root, they stay in memory unless they must persist.
---@private
---@param id string
---@param request session.Request
---@param origin changes.Origin
---@return session.UpperRecord? record if any is on disk
function Registry:name_uppers(id, request, origin)
  if request.persist and not self.uppers then
    errors.invalid("workspace.persist needs a usable upper root; see the server's --upper-root")
  elseif (request.retention.max_size_bytes or 0) > self.upper_max_bytes then
    local most = limits.format_size(self.upper_max_bytes)
    errors.invalid("workspace.persist.max_size_bytes is above the server's --upper-max-bytes of " .. most)
  end
  local on_disk = {}
  for index, workspace in ipairs(request.workspaces) do
    if self.uppers and workspace.mode == "overlay" and (workspace.is_kept or self.memory_lacks_marks) then
      workspace.upper = "/" .. id .. "/" .. index
      local listed = { path = workspace.path, source = workspace.source, upper = workspace.upper:sub(2) }
      listed.is_temporary = not workspace.is_kept or nil
      on_disk[#on_disk + 1] = listed
    end
  end
  return on_disk[1]
    and {
      session_id = id,
      workspaces = on_disk,
      created_at_ms = clock.now_ms(),
      retain_seconds = request.retention.retain_seconds,
      boot_id = retentions.BOOT_ID,
      since = origin.since,
      app = origin.app,
      mounts = origin.mounts,
    }
end

---@private
---@param session session.Session
---@return number bytes, string setting
function Registry:disk_limit(session)
  local wanted = session.request.retention.max_size_bytes
  if session.request.persist then
    return wanted or math.min(M.DEFAULT_UPPER_BYTES, self.upper_max_bytes), "persist.max_size_bytes"
  end
  local of_profile = tonumber(session.config.decision.profile.session.upper_bytes) or math.huge
  if wanted and wanted <= of_profile then
    return wanted, "persist.max_size_bytes"
  elseif of_profile <= self.upper_max_bytes then
    return of_profile, "session.upper_bytes"
  end
  return self.upper_max_bytes, "--upper-max-bytes"
end

--- Whether the session would keep changes, but the server has no disk for them.
---@private
---@param request session.Request
---@return boolean
function Registry:keeps_in_memory(request)
  for _, workspace in ipairs(self.uppers and {} or overlaid(request)) do
    if workspace.is_kept then
      return true
    end
  end
  return false
end

---@private
function Registry:release_place()
  self.count = self.count - 1
  if self.count == 0 and self.emptied then
    self.emptied:resolve()
  end
end

--- A record and its uppers are made side by side. A crash in between leaves what the next start removes.
---@private
---@param config session.Config
---@param record session.UpperRecord?
---@return session.Sandbox
function Registry:build(config, record)
  if not record then
    return self.builder:build(config)
  end
  self:check_room()
  local id, recording = record.session_id, self.uppers:begin(record, config.request.persist ~= nil)
  local built, sandbox = pcall(self.builder.build, self.builder, config, function()
    self.uppers:clear(id)
  end)
  local saved, problem = recording:wait()
  if built and saved then
    return sandbox
  elseif built then
    sandbox:close()
  end
  self.uppers:remove(id, "its session did not start")
  error(built and errors.new("unavailable", "cannot record the session's upper: " .. problem) or sandbox, 0)
end

---@private
---@param id string
---@param request session.Request
---@param deployment deployment.Deployment
---@return session.Session
function Registry:start(id, request, deployment)
  local audit = not request.is_probe and self.audit
  local scope = audit and scopes.new(id, request, deployment:find(request.app), audit) or nil
  local config = builders.design(request, self.rules, deployment.policies)
  local since = #overlaid(request) > 0 and overlays.next_file_time() or process.file_time()
  local origin = { since = since, app = deployment.policies:app_id(request.app), mounts = {} }
  for index, share in ipairs(config.shares) do
    origin.mounts[index] = share.target
  end
  local record = self:name_uppers(id, request, origin)
  if record and origin.app then
    record.app_directory = deployment:find(origin.app).app.directory
  end
  local warnings = admission.warnings(config)
  warnings[#warnings + 1] = admission.adopt_owner(config, self.rules)
  warnings[#warnings + 1] = self:keeps_in_memory(request) and IN_MEMORY or nil
  local session = sessions.start(id, config, self:build(config, record), function()
    self:close(id, "it was idle")
  end)
  session.scope, self.last_number = scope, self.last_number + 1
  session.warnings, session.number, self.by_id[id] = warnings, self.last_number, session
  session.origin, session.deployment, session.record = record or origin, deployment, record
  local owner = { id = id, origin = session.origin, uppers = self.uppers, session = session }
  owner.private_paths, session.overlays = self.rules.private_paths, {}
  for index, workspace in ipairs(overlaid(request)) do
    session.overlays[index] = overlays.new(owner, workspace)
  end
  session.monitor = record and monitor.new(session, self.uppers, self:disk_limit(session))
  return session
end

---@param request session.Request
---@return session.Session
function Registry:create(request)
  if self.probe_again then
    self.probe_again()
  end
  while self.count >= self.max_sessions and next(self.leaving) do
    select(2, next(self.leaving)):wait()
  end
  if self.unavailable then
    errors.unavailable(self.unavailable)
  elseif self.count >= self.max_sessions then
    local message = "the server has its %d sessions; delete one, or raise --max-sessions"
    errors.unavailable(message:format(self.max_sessions))
  end
  fd_limit.need(KEPT_FOR_WORK + (self.starting + 1) * PER_SESSION)
  self.count, self.starting = self.count + 1, self.starting + 1
  local deployment = self.deployments:take()
  local started, session = pcall(self.start, self, uuid.random(), request, deployment)
  self.starting = self.starting - 1
  if not started then
    deployment:release()
    self:release_place()
    error(session, 0)
  end
  log.info("session_created", {
    session_id = session.id,
    profile = request.profile,
    workspace = request.workspaces[1].path,
  })
  local problem = self.unavailable and errors.new("unavailable", self.unavailable)
    or session.scope and select(2, errors.catch(scopes.open, session))
  if problem then
    if not session.is_deleted then
      self:delete(session.id, problem.message)
    end
    error(problem)
  end
  return session
end

--- Returns once every process of the session is gone, and what it leaves can be found.
---@private
---@param session session.Session
---@param reason string
---@param keeps boolean
---@return session.UpperRecord? retained
function Registry:finish(session, reason, keeps)
  local id, record, left = session.id, session.record, task.future()
  self.by_id[id], session.on_idle, session.is_deleted, self.leaving[session] = nil, nil, true, left
  session:stop_idle_timer()
  session:stop(reason)
  session.shell:forget_runs()
  local is_retained = false
  if record then
    session.monitor:stop()
    record.bytes, record.is_discarded = session.monitor.watch.bytes, not keeps or nil
    is_retained = self.retention:consider(record, session.gone)
  end
  session.gone:wait()
  if is_retained then
    log.info("upper_retained", { session_id = id, message = uppers.describe(assert(record)) })
  end
  session.deleted:resolve()
  session.deployment:release()
  self.leaving[session] = nil
  self:release_place()
  left:resolve()
  return is_retained and record or nil
end

--- Ends a session and discards its changes, unless it asked for them to persist.
---@param id string
---@param reason string
---@return session.UpperRecord? retained
function Registry:delete(id, reason)
  local session = self:get(id)
  return self:finish(session, reason, session.request.persist ~= nil)
end

--- Ends a session and keeps its changes. If those can only be in memory, it stays for them, as dead.
---@param id string
---@param reason string
---@return session.UpperRecord? retained
function Registry:close(id, reason)
  local session = self:get(id)
  if self:keeps_in_memory(session.request) and not self.unavailable then
    session:stop(reason)
    session.gone:wait()
    for index, workspace in ipairs(overlaid(session.request)) do
      session:check_exists()
      if workspace.is_kept and scans.has_changes(session.overlays[index], self.spawner) then
        task.after(session.request.retention.retain_seconds, function()
          if self.by_id[id] then
            self:delete(id, reason)
          end
        end)
        return nil
      end
    end
    session:check_exists()
  end
  return self:finish(session, reason, true)
end

--- For after a commit, an undo or a discard.
---@param id string
---@param renews boolean?
function Registry:note_change(id, renews)
  local session, record = self.by_id[id], self:find_retained(id)
  if session and session.monitor then
    task.start(session.monitor.measure_again, session.monitor)
  elseif record then
    record.committed_at_ms = renews and clock.now_ms() or record.committed_at_ms
    self.retention:consider(record)
  end
end

--- Ends every session, and returns when their uppers are retained or removed.
---@param reason string
function Registry:stop(reason)
  self.unavailable, self.probe_again, self.emptied = reason, nil, task.future()
  for _, session in ipairs(self:list()) do
    task.start(self.finish, self, session, reason, true)
  end
  if self.count > 0 then
    self.emptied:wait()
  end
  if self.retention then
    self.retention:wait()
    self.uppers:wait_for_removals()
  end
end

return M
