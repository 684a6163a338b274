--- One execution, from request to result.
local bundle = require("native.bundle")
local calls = require("host.execution.calls")
local command = require("host.execution.command")
local crypto = require("native.crypto")
local decisions = require("host.execution.decision")
local evidences = require("host.execution.evidence")
local failure = require("host.failure")
local fs = require("host.fs")
local inputs = require("host.execution.inputs")
local json = require("host.json")
local layout = require("host.execution.layout")
local plans = require("host.backend.plan")
local quotas = require("host.execution.quota")
local uuid = require("host.uuid")
local uv = require("luv")

local M = {}

---@class execution.Request
---@field program string? Python source, unless there is an `argv`
---@field argv string[]?
---@field app app.App
---@field agent string
---@field profile string?
---@field mode string?
---@field context execution.Context
---@field limits policy.Limits
---@field inputs execution.Input[]
---@field contract execution.Declared[]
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
---@field token string?
---@field bridge_fds native.Fd[]? the listener, the record of calls and the supervisor's log
---@field space native.Fd?
---@field outcome native.Outcome
---@field failure failure.Failure?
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

--- Takes over the sandbox, which must not have been built yet. Stopping it as "cancelled" is safe at any
--- moment.
---@param request execution.Request
---@param sandbox backend.Sandbox
---@param supervisor execution.Supervisor? needed if any of the Lua is the app's
---@return execution.Execution
function M.new(request, sandbox, supervisor)
  local id = uuid.new()
  return setmetatable({
    id = id,
    request = request,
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
  return self.decision.profile.workspace_storage == "disk"
end

---@private
function Execution:decide()
  local request = self.request
  self.agent = decisions.agent(request)
  local question = decisions.question(request, self.agent)
  self.decision = decisions.ask(question, self.supervisor)
  self.profile.name = fs.base_name(question.profile):gsub("%.lua$", "")

  local files = { unpack(self.programs) }
  for _, input in ipairs(request.inputs) do
    files[#files + 1] = input
  end
  inputs.check_names(files)
  self.quota = quotas.of(self.decision.limits, files, self:is_on_disk())
  if #request.inputs > 0 and not self:is_on_disk() and self.quota.input_bytes > uv.get_total_memory() / 2 then
    local advice = 'set workspace_storage = "disk" in the profile'
    failure.raise("bad_input", "the inputs would take over half of this machine's memory; " .. advice)
  end
end

---@private
function Execution:build()
  local app, quota = self.request.app, self.quota
  if quota.bytes and quota.input_bytes > quota.bytes then
    return self.sandbox.handle:stop("space_bytes")
  end
  local lease = self.sandbox.leased:wait()
  if not lease then
    return
  end
  local private_paths = { self.request.store.state_path, unpack(app.secret_files) }
  private_paths[#private_paths + 1] = app.directory
  for path in pairs(app.own_paths) do
    private_paths[#private_paths + 1] = path
  end
  local plan = plans.build(self.decision, {
    uid = lease.uid,
    directories = { layout.WORK, layout.OUT .. "/" .. self.files_folder, layout.LOGS },
    private_paths = private_paths,
    space_bytes = quota.bytes,
    space_files = quota.files,
  })
  self.sandbox:build(plan, self.decision.filter, self.decision.profile.seccomp)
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
  local described = json.encode({ decision.profile, decision.filter }, { repair = true })
  self.profile.sha256 =
    crypto.sha256(failure.check("bad_profile", described, "the profile is not plain data"))
  self.evidence:begin({
    argv = request.argv,
    app = request.app.id,
    agent = request.agent,
    user = request.context.request.user,
    profile = { name = self.profile.name, sha256 = self.profile.sha256 },
    limits = decision.limits,
    contract = request.contract,
  }, self.programs)
  self.has_evidence = true
end

---@private
---@param uid integer
function Execution:open_bridge(uid)
  self.token, self.bridge_fds = crypto.random_hex(32), {}
  self.bridge_fds[1] = failure.check("sandbox_failed", self.sandbox.handle:bridge_listener())
  self.bridge_fds[2] = self.evidence:open_file("tool_calls.jsonl")
  self.bridge_fds[3] = self.evidence:open_file("logs/supervisor.log")
  self.supervisor:attach({
    attachment = {
      execution_id = self.id,
      agent = self.request.agent,
      uid = uid,
      token = self.token,
      context_json = assert(json.encode(self.request.context)),
    },
    fds = self.bridge_fds,
    log = function(text)
      self.evidence:log(text)
    end,
  })
end

---@private
function Execution:close_bridge()
  self.supervisor:detach(self.id)
  for index, file in ipairs(self.bridge_fds) do
    if index == 2 then
      self.calls = calls.read(file)
    end
    self.evidence:account_for(file)
    file:close()
  end
end

---@private
---@param readiness native.Readiness
function Execution:launch(readiness)
  local limits, missing = self.decision.limits, json.array(readiness.controls_missing)
  missing[#missing + 1] = self:is_on_disk() and "hard_quota" or nil
  self.profile.controls_missing = missing
  self.space = failure.check("sandbox_failed", self.sandbox.handle:space())
  if self.request.app.id then
    self:open_bridge(readiness.uid)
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
end

--- Everything up to the moment when no process is left.
---@private
function Execution:perform()
  self:decide()
  self:build()
  self:place(self.request.inputs)
  self.request.on_host_files_read()
  self:begin_evidence()
  self:place(self.programs)

  local readiness, over_quota = self.sandbox.ready:wait(), nil
  if readiness and not self.sandbox.ended.values then
    self:launch(readiness)
    -- Nothing needs these before the program ends, so they load while it runs.
    require("host.execution.artifacts")
    require("host.execution.result")
    if self:is_on_disk() then
      over_quota = quotas.monitor(self.sandbox, self.quota, self.decision.limits.workspace_monitor_interval_s)
    end
  end
  self.outcome = self.sandbox.ended:wait()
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
  if self.bridge_fds then
    self:close_bridge()
  end
  if self.outcome and self.outcome.started then
    self.collected = require("host.execution.artifacts").collect(self)
  end
end

--- Runs in a task, and always returns a result.
---@return execution.Result
function Execution:run()
  local _, problem = failure.catch(self.perform, self)
  local _, later_problem = failure.catch(self.collect, self)
  self.failure = problem or later_problem
  if self.space then
    self.space:close()
  end
  self.sandbox:close()

  local results = require("host.execution.result")
  local result = results.of(self)
  if self.has_evidence then
    local written, message = self.evidence:finish(result)
    if not written then
      self.failure = self.failure or { reason = "evidence_failed", message = message }
      result = results.of(self)
    end
  end
  return result
end

return M
