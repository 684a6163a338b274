--- One execution, from request to result.
local apps = require("host.app.loader")
local bundle = require("native.bundle")
local calls = require("host.execution.calls")
local command = require("host.execution.command")
local crypto = require("native.crypto")
local decisions = require("host.execution.decision")
local evidences = require("host.execution.evidence")
local failure = require("host.failure")
local fs = require("host.fs")
local inbox = require("host.store.inbox")
local inputs = require("host.execution.inputs")
local json = require("host.json")
local layout = require("host.execution.layout")
local plans = require("host.backend.plan")
local provision = require("host.execution.provision")
local quotas = require("host.execution.quota")
local task = require("host.task")
local uuid = require("host.uuid")
local uv = require("luv")

local M = {}

--- How long a served execution may run before its program is written to the evidence.
local MOST_DEFERRED_S = 0.1

--- By decision, which a server uses again and again.
local profile_hashes = setmetatable({}, { __mode = "k" })

--- What a long-lived host does in its own way.
---@class execution.Server
---@field environment table<string, string> the variables that a policy may choose from
---@field private_paths string[] of all its apps
---@field decisions served.Decisions
---@field supply served.Supply
---@field pool pool.Pool
---@field audit served.Audit
---@field defers_evidence boolean? the program may start before it is in the evidence
---@field defers_audit boolean? likewise
---@field on_event fun(event: served.Event)

---@class execution.Request
---@field id string? default: a new one
---@field server execution.Server? its host calls `settle` after `run`
---@field program string? Python source, unless there is an `argv`
---@field argv string[]?
---@field app app.App
---@field agent string
---@field profile string?
---@field mode string?
---@field context execution.Context
---@field limits policy.Limits
---@field decision script.Decision? at a far end, what the host decided
---@field inputs execution.Input[]
---@field references table<string, string>? a key in the hosting for each input that can be pulled
---@field hosting execution.Hosting?
---@field open_sandbox fun(mode: string): backend.Sandbox for a call of an isolated tool
---@field open_container (fun(): backend.Sandbox)? likewise, where this process cannot reach Docker
---@field contract execution.Declared[]
---@field keeps_from_work (fun(name: string): boolean)? undeclared files of the current directory to keep
---@field out {directory: native.Fd, owner: {uid: integer, gid: integer}?}?
---@field echo boolean? show the program's output as it happens
---@field forward_input boolean?
---@field store execution.Store
---@field on_host_files_read fun() called once, before any thread starts or the program runs

---@class execution.Execution
---@field id string
---@field request execution.Request
---@field sandbox backend.Sandbox
---@field supervisor execution.Supervisor?
---@field evidence execution.Evidence
---@field has_evidence boolean?
---@field files_folder string
---@field programs execution.Input[]
---@field agent app.Agent
---@field decision script.Decision
---@field profile {name: any, sha256: any, controls_missing: string[]}
---@field quota execution.Quota
---@field input_stamps table<string, string>
---@field mode string
---@field audit_record table?
---@field tools execution.Tools?
---@field reduced policy.Reduced?
---@field space native.Fd?
---@field outcome native.Outcome
---@field failure failure.Failure?
---@field is_launched boolean?
---@field uid integer? once it is launched on this machine
---@field is_watched boolean?
---@field private is_cancelled boolean?
---@field private end_of_output fun()?
---@field calls execution.Calls
---@field collected execution.Collected
local Execution = {}
Execution.__index = Execution

---@param source string?
---@return execution.Input[]
local function program_files(source)
  local loader = bundle.read("guest/main.py")
  return source
      and {
        { name = "main.py", type = "file", data = loader, size = #loader },
        { name = "user_code.py", type = "file", data = source, size = #source },
      }
    or {}
end

--- Takes over the sandbox, which must be of the mode of the request and not built yet. Stopping it as
--- "cancelled" is safe at any moment.
---@param request execution.Request
---@param sandbox backend.Sandbox? a server supplies one later
---@param supervisor execution.Supervisor? needed if any of the Lua is the app's
---@return execution.Execution
function M.new(request, sandbox, supervisor)
  local id = request.id or uuid.new()
  return setmetatable({
    id = id,
    request = request,
    mode = decisions.mode(request),
    sandbox = sandbox,
    supervisor = supervisor,
    evidence = evidences.new(request.store, id),
    files_folder = layout.files_folder(request.context.request.turn or id:sub(-12)),
    programs = program_files(request.program),
    profile = { name = json.null, sha256 = json.null, controls_missing = json.array() },
    input_stamps = {},
    calls = calls.none(),
    collected = { artifacts = json.array(), problems = json.array() },
  }, Execution)
end

---@private
---@return boolean
function Execution:is_on_disk()
  return self.mode == "local" or self.decision.profile.workspace_storage == "disk"
end

---@private
function Execution:decide()
  local request = self.request
  self.agent = apps.agent(request.app, request.agent)
  local question = decisions.question(request, self.agent)
  self.decision = request.decision
    or request.server and request.server.decisions:ask(question)
    or decisions.ask(question, self.supervisor)
  self.profile.name = fs.base_name(question.profile):gsub("%.lua$", "")

  local files = { unpack(self.programs) }
  for _, input in ipairs(request.inputs) do
    files[#files + 1] = input
  end
  inputs.check_names(files, request.references)
  self.quota = quotas.of(self.decision.limits, files, self:is_on_disk())
  if #request.inputs > 0 and not self:is_on_disk() and self.quota.input_bytes > uv.get_total_memory() / 2 then
    local advice = 'set workspace_storage = "disk" in the profile'
    failure.raise("bad_input", "the inputs would take over half of this machine's memory; " .. advice)
  end
end

---@private
function Execution:build()
  local quota, server = self.quota, self.request.server
  if quota.bytes and quota.input_bytes > quota.bytes then
    self.sandbox = self.sandbox or self.request.open_sandbox(self.mode)
    self.sandbox.handle:stop("space_bytes")
  elseif server then
    server.supply:provide(self)
  else
    provision.build(self.sandbox, self, quota)
  end
  if self.is_cancelled then
    self:cancel()
  end
end

---@private
---@param files execution.Input[]
function Execution:place(files)
  if #files > 0 and self.sandbox.ready:wait() and not self.sandbox.ended.values then
    for name, stamp in pairs(inputs.place(self.sandbox, files)) do
      self.input_stamps[name] = stamp
    end
  end
end

---@private
function Execution:begin_evidence()
  local request, decision = self.request, self.decision
  if not profile_hashes[decision] then
    local described = json.encode({ decision.profile, decision.filter }, { repair = true })
    profile_hashes[decision] =
      crypto.sha256(failure.check("bad_profile", described, "the profile is not plain data"))
  end
  self.profile.sha256 = profile_hashes[decision]
  self.evidence:begin({
    argv = request.argv,
    app = request.app.id,
    agent = request.agent,
    user = request.context.request.user,
    -- What policy decides by, so that the calls can be replayed.
    context = {
      request = request.context.request,
      client_policy = request.context.client_policy,
      disabled_tools = request.context.disabled_tools,
    },
    profile = { name = self.profile.name, sha256 = self.profile.sha256 },
    limits = decision.limits,
    contract = request.contract,
  }, self.programs)
  if not (request.server and request.server.defers_evidence) then
    failure.check("evidence_failed", self.evidence:flush())
  end
  self.has_evidence = true
end

--- Once before the program starts, so that a host that is killed leaves a trace, and once with the result.
---@private
---@param result execution.Result?
---@return true? written, string? message
function Execution:add_to_audit(result)
  local request, record = self.request, { execution_id = self.id, mode = self.mode }
  local identity = request.context.request
  record.app, record.agent, record.accounting = request.app.id, request.agent, request.context.accounting
  record.tenant, record.project, record.user = identity.tenant, identity.project, identity.user
  if result then
    record.status, record.code = result.status, result.error ~= json.null and result.error.code or nil
    local details = record.code and result.error.details or {}
    record.rule, record.rule_at = details.rule, details.rule_at
    record.wall_ms, record.tool_calls, record.tool_cost =
      result.usage.wall_ms, self.calls.count, self.calls.cost
  end
  self.audit_record = record
  if not request.server then
    return inbox.append(request.store.records, record)
  end
  local written = request.server.audit:append(record)
  if request.server.defers_audit and not result then
    return true
  end
  return written:wait()
end

---@private
---@param readiness native.Readiness
function Execution:launch(readiness)
  local limits, missing = self.decision.limits, json.array(readiness.controls_missing)
  missing[#missing + 1] = self:is_on_disk() and "hard_quota" or nil
  self.profile.controls_missing = missing
  self.space = failure.check("sandbox_failed", self.sandbox.handle:space())
  if self.request.app.id then
    self.tools = require("host.execution.tools").new(self)
    self.tools:open(readiness.uid)
  end
  self.sandbox.handle:start(command.of(self), {
    timeout_ms = plans.thousandths(limits.timeout_s),
    cpu_limit_ms = plans.thousandths(limits.max_cpu_seconds),
    monitor_interval_ms = plans.thousandths(limits.workspace_monitor_interval_s),
    output_limit = limits.max_output_bytes,
    echo = self.request.echo,
    forward_input = self.request.forward_input,
    with_report = self.request.program ~= nil,
  })
  self.evidence:log("starting as uid " .. readiness.uid .. " under the profile " .. self.profile.name)
  self.uid, self.is_launched = readiness.uid, true
  if self.is_watched then
    self:watch()
  end
end

--- From here on, output and tool events go to the server's `on_event`.
function Execution:watch()
  self.is_watched = true
  if self.is_launched and not self.end_of_output and not self.outcome and not self.failure then
    local live = require("host.execution.live")
    self.end_of_output = live.report_output(self.sandbox.handle, self.request.server.on_event)
    if self.tools then
      self.tools:watch()
    end
  end
end

--- While its output is held, the program waits for a slow watcher.
---@param held boolean
function Execution:hold_output(held)
  if self.is_launched and not self.outcome and not self.failure then
    self.sandbox.handle:hold_output(held)
  end
end

--- Safe at any moment.
function Execution:cancel()
  self.is_cancelled = true
  if self.sandbox and not self.sandbox.ended.values and not self.failure then
    self.sandbox.handle:stop("cancelled")
  end
end

---@private
function Execution:await_end()
  local cancel = self.request.server
    and task.after(MOST_DEFERRED_S, function()
      self.evidence:flush()
    end)
  self.outcome = self.sandbox.ended:wait()
  if cancel then
    cancel()
  end
  if self.end_of_output then
    self.end_of_output()
  end
end

---@private
function Execution:perform_remotely()
  local remote = self.sandbox --[[@as remote.Sandbox]]
  if not remote.ended.values then
    remote:dispatch()
    self.is_launched = true
    if self.is_watched then
      self:watch()
    end
  end
  self:await_end()
  remote:merge()
end

---@private
function Execution:record_start()
  failure.check("evidence_failed", self:add_to_audit())
  self:begin_evidence()
end

--- Everything up to the moment when no process is left.
---@private
function Execution:perform()
  self:decide()
  if self.is_cancelled and not self.sandbox then
    return
  end
  self:build()
  self:place(self.request.inputs)
  self.request.on_host_files_read()
  if decisions.is_remote(self.mode) then
    self:record_start()
    return self:perform_remotely()
  end
  local server, carries_programs = self.request.server, self.sandbox.cargo and self.sandbox.cargo.files
  local is_waiting = self.sandbox.ready.values and not self.sandbox.ended.values
  -- What is only written later can be drawn up while the program starts.
  local starts_first = carries_programs and is_waiting and server and server.defers_evidence
  if not starts_first then
    self:record_start()
  end
  if not carries_programs then
    self:place(self.programs)
  end

  local readiness, over_quota = self.sandbox.ready:wait(), nil
  if readiness and not self.sandbox.ended.values then
    self:launch(readiness)
    if starts_first then
      self:record_start()
    end
    -- Nothing needs these before the program ends, so they load while it runs.
    require("host.execution.artifacts")
    require("host.execution.result")
    if self:is_on_disk() then
      over_quota = quotas.monitor(self.sandbox, self.quota, self.decision.limits.workspace_monitor_interval_s)
    end
  end
  self:await_end()
  if self.outcome.failure then
    failure.raise(
      self.outcome.command_refused and "command_not_runnable" or "sandbox_failed",
      self.outcome.failure
    )
  end
  self.outcome.stop_reason = self.outcome.stop_reason or over_quota
  if not self.outcome.stop_reason then
    local cut_off = quotas.has_file_cut_off(
      self.sandbox,
      self.space --[[@as native.Fd]],
      self.decision.limits.max_file_bytes
    )
    self.outcome.stop_reason = cut_off and "file_bytes" or nil
  end
end

---@private
function Execution:collect()
  if self.tools then
    self.tools:close()
  end
  if self.space and self.outcome and self.outcome.started then
    self.collected = require("host.execution.artifacts").collect(self)
  end
end

---@private
---@param result execution.Result
---@return true? written, string? message
function Execution:finish_evidence(result)
  if not self.has_evidence then
    return true
  end
  return self.evidence:finish(result)
end

--- What `run` leaves for a server to do once its client has the result. A refusal is kept too, so that its
--- id always gives the same answer.
---@param result execution.Result
---@param result_json string
---@return true? written, string? message
function Execution:settle(result, result_json)
  local finished, problem = self.evidence:finish(result, result_json)
  local audited, message = self:add_to_audit(result)
  return finished and audited, problem or message
end

--- Runs in a task, and always returns a result.
---@return execution.Result
function Execution:run()
  local _, problem = failure.catch(self.perform, self)
  local is_cancelled = self.is_cancelled or self.outcome and self.outcome.stop_reason == "cancelled"
  -- A sandbox that is killed while it is being built fails in whichever step it had reached.
  if is_cancelled and not self.is_launched and (not problem or problem.reason == "sandbox_failed") then
    problem, self.outcome = nil, { started = false, stop_reason = "cancelled" } --[[@as any]]
  end
  self.failure = problem
  local _, later_problem = failure.catch(self.collect, self)
  self.failure = problem or later_problem
  if self.space then
    self.space:close()
  end
  if self.sandbox then
    self.sandbox:close()
  end

  local results = require("host.execution.result")
  local result = results.of(self)
  for _, keep in ipairs(self.request.server and {} or { self.finish_evidence, self.add_to_audit }) do
    local written, message = keep(self, result)
    if not written then
      self.failure = self.failure or { reason = "evidence_failed", message = message }
      result = results.of(self)
    end
  end
  return result
end

return M
