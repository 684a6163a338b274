--- One execution, from request to result.
local calls = require("host.execution.calls")
local command = require("host.execution.command")
local decisions = require("host.execution.decision")
local errors = require("base.errors")
local evidences = require("host.execution.evidence")
local json = require("base.json")
local layout = require("host.execution.layout")
local plans = require("sandbox.plan")
local preparation = require("host.execution.preparation")
local quotas = require("host.execution.quota")
local recording = require("host.execution.recording")
local task = require("base.task")
local uuid = require("base.uuid")

local M = {}

local ENOENT = 2

---@class execution.Execution
---@field id string
---@field request execution.Request
---@field sandbox sandbox.Sandbox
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
---@field failure errors.Error?
---@field hint string? for a program that failed, from what the host has and its sandbox lacks
---@field is_launched boolean?
---@field uid integer? once it is launched on this machine
---@field is_watched boolean?
---@field private is_cancelled boolean?
---@field private end_of_output fun()?
---@field calls execution.Calls
---@field collected execution.Collected
local Execution = {}
Execution.__index = Execution

--- Takes over the sandbox, which must be of the mode of the request and not built yet. Stopping it as
--- "cancelled" is safe at any moment.
---@param request execution.Request
---@param sandbox sandbox.Sandbox? a server supplies one later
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
    programs = preparation.program_files(request.program),
    profile = { name = json.null, sha256 = json.null, controls_missing = json.array() },
    input_stamps = {},
    calls = calls.none(),
    collected = { artifacts = json.array(), problems = json.array() },
  }, Execution)
end

---@private
---@param readiness native.Readiness
function Execution:launch(readiness)
  local limits, missing = self.decision.limits, json.array(readiness.controls_missing)
  missing[#missing + 1] = preparation.is_on_disk(self) and "hard_quota" or nil
  self.profile.controls_missing = missing
  self.space = errors.check("sandbox_failed", self.sandbox:space())
  if self.request.app.id then
    self.tools = require("host.execution.tools").new(self)
    self.tools:open(readiness.uid)
  end
  self.sandbox:start(command.of(self), {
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
    self.end_of_output = live.report_output(self.sandbox, self.request.server.on_event)
    if self.tools then
      self.tools:watch()
    end
  end
end

--- While its output is held, the program waits for a slow watcher.
---@param held boolean
function Execution:hold_output(held)
  if self.is_launched and not self.outcome and not self.failure then
    self.sandbox:hold_output(held)
  end
end

--- Safe at any moment.
function Execution:cancel()
  self.is_cancelled = true
  if self.sandbox and not self.failure then
    self.sandbox:stop("cancelled")
  end
end

---@private
function Execution:await_end()
  -- What is written while the program runs does not delay its result.
  if self.request.server then
    task.start(self.evidence.flush, self.evidence)
  end
  self.outcome = self.sandbox.ended:wait()
  if self.end_of_output then
    self.end_of_output()
  end
end

---@private
function Execution:perform_remotely()
  if not self.sandbox.ended.values then
    self.sandbox:start()
    self.is_launched = true
    if self.is_watched then
      self:watch()
    end
  end
  self:await_end()
  self.sandbox:merge_results()
end

--- Raises if the sandbox failed, and adds the reasons to stop that only the host can know.
---@private
---@param over_quota string?
function Execution:judge_outcome(over_quota)
  local outcome, is_native = self.outcome, self.mode == "native"
  if outcome.failure and outcome.command_refused then
    local command_name = (self.request.argv or { self.decision.profile.python })[1]
    local hint = is_native
      and outcome.errno == ENOENT
      and require("host.hints").missing_command(command_name, self.decision.profile.read_only)
    errors.raise("command_not_runnable", outcome.failure .. (hint and ". " .. hint or ""))
  elseif outcome.failure then
    errors.raise("sandbox_failed", outcome.failure)
  elseif is_native and (outcome.exit_code or 0) ~= 0 then
    self.hint = require("host.hints").from_output(
      outcome.stderr.head .. outcome.stderr.tail,
      self.decision.profile.read_only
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

--- Everything up to the moment when no process is left.
---@private
function Execution:perform()
  preparation.decide(self)
  if self.is_cancelled and not self.sandbox then
    return
  end
  preparation.build(self)
  if self.is_cancelled then
    self:cancel()
  end
  preparation.place(self, self.request.inputs)
  self.request.on_host_files_read()
  if decisions.is_remote(self.mode) then
    recording.start(self)
    return self:perform_remotely()
  end
  local server, carries_programs =
    self.request.server, self.sandbox.init_files and self.sandbox.init_files.files
  local is_waiting = self.sandbox.ready.values and not self.sandbox.ended.values
  -- What is only written later can be drawn up while the program starts.
  local starts_first = carries_programs and is_waiting and server and server.defers_evidence
  if not starts_first then
    recording.start(self)
  end
  if not carries_programs then
    preparation.place(self, self.programs)
  end

  local readiness, over_quota = self.sandbox.ready:wait(), nil
  if readiness and not self.sandbox.ended.values then
    self:launch(readiness)
    if starts_first then
      recording.start(self)
    end
    -- Nothing needs these before the program ends, so they load while it runs.
    require("host.execution.artifacts")
    require("host.execution.result")
    if preparation.is_on_disk(self) then
      over_quota = quotas.monitor(self.sandbox, self.quota, self.decision.limits.workspace_monitor_interval_s)
    end
  end
  self:await_end()
  self:judge_outcome(over_quota)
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

--- Runs in a task, and always returns a result.
---@return execution.Result
function Execution:run()
  local _, problem = errors.catch(self.perform, self)
  local is_cancelled = self.is_cancelled or self.outcome and self.outcome.stop_reason == "cancelled"
  -- A sandbox that is killed while it is being built fails in whichever step it had reached.
  if is_cancelled and not self.is_launched and (not problem or problem.code == "sandbox_failed") then
    problem, self.outcome = nil, { started = false, stop_reason = "cancelled" } --[[@as any]]
  end
  self.failure = problem
  local _, later_problem = errors.catch(self.collect, self)
  self.failure = problem or later_problem
  if self.space then
    self.space:close()
  end
  if self.sandbox then
    self.sandbox:close()
  end

  local result_of = require("host.execution.result").of
  return self.request.server and result_of(self) or recording.finish(self, result_of)
end

--- What `run` leaves for a server to do before its client gets the result.
Execution.settle = recording.settle

return M
