--- Runs executions for a long-lived host: a bounded number at once, a bounded queue behind them, and evidence
--- that is written after the client has its result.
local audits = require("host.served.audit")
local errors = require("host.errors")
local executions = require("host.execution.execution")
local jobs = require("host.served.job")
local log = require("host.log")
local registries = require("host.served.registry")
local task = require("host.task")
local uuid = require("host.uuid")

local M = {}

local RETRY_AFTER_S = 1
--- Beyond this many unwritten results, the disk sets the pace.
local MOST_UNWRITTEN = 64

---@class served.ServiceParts
---@field deployments deployment.Slot
---@field supply served.Supply
---@field store execution.Store
---@field max_running integer
---@field max_queued integer

---@class served.Service: served.ServiceParts
---@field registry served.Registry
---@field private audit served.Audit
---@field running integer
---@field queue served.Job[]
---@field private unsettled integer those whose evidence is not complete yet
---@field private unwritten integer those of them that have a result
---@field private last_number integer
---@field private watchers table<served.Watcher, true>
---@field private evidence_is_failing boolean?
---@field private is_handing_over boolean?
---@field private drained task.Future? set while stopping
local Service = {}
Service.__index = Service

---@alias served.Watcher fun(job: served.Job, event: served.Event)

---@param parts served.ServiceParts
---@return served.Service
function M.new(parts)
  local service =
    { registry = registries.new(), audit = audits.new(parts.store.records), queue = {}, watchers = {} }
  service.running, service.unsettled, service.unwritten, service.last_number = 0, 0, 0, 0
  for name, part in pairs(parts) do
    service[name] = part
  end
  return setmetatable(service, Service)
end

---@private
---@param job served.Job
---@param watcher served.Watcher
function Service:subscribe(job, watcher)
  job:watch(function(event)
    if self.watchers[watcher] and event.type:find("^tool_") then
      watcher(job, event)
    end
  end)
end

--- Reports the tool calls and denials of every execution as they happen. `watcher` must not wait.
---@param watcher served.Watcher
---@return fun() unwatch
function Service:watch(watcher)
  self.watchers[watcher] = true
  for _, job in ipairs(self.registry:list()) do
    if job.execution then
      self:subscribe(job, watcher)
    end
  end
  return function()
    self.watchers[watcher] = nil
  end
end

---@private
---@param order served.Order
---@param deployment deployment.Deployment
---@return execution.Execution
function Service:new_execution(order, deployment)
  local served, supply = deployment:find(order.app), self.supply
  if next(order.references) and not served.hosting then
    errors.invalid("a hosted input needs an app with 'hosting' in its descriptor")
  end
  local request = order --[[@as execution.Request]]
  request.id = order.id or uuid.new()
  request.app, request.hosting, request.store = served.app, served.hosting, self.store
  request.server = {
    environment = deployment.policies.environment,
    private_paths = deployment.private_paths,
    decisions = served.decisions,
    supply = supply,
    audit = self.audit,
    defers_evidence = not self.evidence_is_failing,
    on_event = function(event)
      self.registry:find(request.id):announce(event)
    end,
  }
  function request.open_sandbox(mode)
    return supply:open(mode)
  end
  function request.on_host_files_read() end
  return executions.new(request, nil, served.supervisor)
end

---@private
---@param job served.Job
---@return boolean has_place false if it was cancelled while it waited
function Service:take_place(job)
  if self.running < self.max_running then
    self.running = self.running + 1
    return true
  end
  job.turn = task.future()
  table.insert(self.queue, job)
  local has_place = job.turn:wait()
  job.turn = nil
  for index = 1, has_place and 0 or #self.queue do
    if self.queue[index] == job then
      table.remove(self.queue, index)
      break
    end
  end
  return has_place
end

--- A loop, because executions that are refused at once would otherwise resume each other ever deeper.
---@private
function Service:give_up_place()
  self.running = self.running - 1
  if not self.is_handing_over then
    self.is_handing_over = true
    while self.running < self.max_running and self.queue[1] do
      self.running = self.running + 1
      table.remove(self.queue, 1).turn:resolve(true)
    end
    self.is_handing_over = false
  end
end

--- The client has its result by now, so it cannot be told. Until evidence can be written again, executions
--- write theirs first, and are refused if they cannot.
---@private
---@param execution execution.Execution
---@param result execution.Result
---@param result_json string
function Service:write_evidence(execution, result, result_json)
  local written, message = execution:settle(result, result_json)
  if not written then
    log.error("evidence_failed", { execution_id = execution.id, message = message })
  end
  if execution.has_evidence or not written then
    self.evidence_is_failing = not written
  end
end

---@private
---@param job served.Job
---@param deployment deployment.Deployment
function Service:conduct(job, deployment)
  local execution = job.execution --[[@as execution.Execution]]
  local has_place = self:take_place(job)
  local result = execution:run()
  job:finish(result)
  deployment:release()

  self.unwritten = self.unwritten + 1
  local waits_for_disk = self.unwritten > MOST_UNWRITTEN
  if has_place and not waits_for_disk then
    self:give_up_place()
  end
  self:write_evidence(execution, result, job.result_json)
  if has_place and waits_for_disk then
    self:give_up_place()
  end
  self.registry:retire(job)
  self.unwritten, self.unsettled = self.unwritten - 1, self.unsettled - 1
  if self.drained and self.unsettled == 0 then
    self.drained:resolve()
  end
end

---@private
function Service:check_room()
  if self.drained then
    errors.unavailable("the server is stopping")
  elseif self.running >= self.max_running and #self.queue >= self.max_queued then
    local message = "the server has %d executions running and %d waiting; try again, "
      .. "or raise --max-executions or --max-queued"
    local refusal = errors.new(429, "TOO_MANY_REQUESTS", message:format(self.running, #self.queue))
    refusal.headers = { ["Retry-After"] = tostring(RETRY_AFTER_S) }
    error(refusal)
  end
end

--- Starts or queues an execution, unless its id is known. Raises the API's refusals.
---@param order served.Order which this takes over
---@param watcher fun(event: served.Event)? sees its events from the first
---@return served.Job job, boolean is_repeat
function Service:submit(order, watcher)
  local known = order.id and self.registry:find(order.id)
  if known then
    return known, true
  end
  self:check_room()
  local deployment = self.deployments.current
  local execution = self:new_execution(order, deployment)
  self.last_number, self.unsettled = self.last_number + 1, self.unsettled + 1
  local job = jobs.new(execution, self.last_number)
  if watcher then
    job:watch(watcher)
  end
  for each in pairs(self.watchers) do
    self:subscribe(job, each)
  end
  self.registry:add(job)
  task.start(self.conduct, self, job, deployment:hold())
  return job, false
end

--- Cancels every execution, and returns when all evidence is written.
function Service:stop()
  self.drained = task.future()
  local all = self.registry:list()
  -- Newest first, or a queued one would start in the place of one that was cancelled.
  for index = #all, 1, -1 do
    all[index]:cancel()
  end
  if self.unsettled > 0 then
    self.drained:wait()
  end
end

return M
