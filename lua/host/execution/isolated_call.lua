--- Runs one call of an isolated tool, in a sandbox or a subprocess with the execution's profile and limits.
--- `supervisor.isolated` asks for it.
local errors = require("base.errors")
local inputs = require("host.execution.inputs")
local json = require("base.json")
local layout = require("host.execution.layout")
local plans = require("sandbox.plan")
local process = require("native.process")
local provision = require("host.execution.provision")
local quotas = require("host.execution.quota")
local uv = require("luv")

local M = {}

local REQUESTS_FILE = ".requests"
local MAX_OUTPUT_BYTES = 32 * 1024 * 1024
local SHOWN_ERROR_BYTES = 2048

---@class execution.IsolatedCall
---@field call_id string
---@field mode "local"|"native"|"docker"
---@field bootstrap string? of a Python tool
---@field python string?
---@field requests string

---@param app app.App
---@param call execution.IsolatedCall
---@return execution.Input[]
local function files_for(app, call)
  local files = { { name = REQUESTS_FILE, type = "file", data = call.requests, size = #call.requests } }
  if not call.bootstrap then
    local executable = process.INSTALLATION .. "/airlock"
    local status = errors.check("sandbox_failed", uv.fs_stat(executable))
    files[2] =
      { name = "airlock", type = "file", source = executable, size = status.size, mode = status.mode }
  end
  for name, text in pairs(call.bootstrap and app.python_sources or {}) do
    files[#files + 1] = { name = name, type = "file", data = text, size = #text }
  end
  return files
end

---@param decision script.Decision
---@param paths sandbox.Paths
---@param call execution.IsolatedCall
---@return table
local function command_for(decision, paths, call)
  local work, variables = paths.space .. layout.WORK, {}
  for name, value in pairs(decision.environment) do
    variables[#variables + 1] = name .. "=" .. value
  end
  variables[#variables + 1] = "HOME=" .. paths.home
  variables[#variables + 1] = paths.tmp and "TMPDIR=" .. paths.tmp
  local argv = call.bootstrap
      and { call.python or decision.profile.python, "-B", "-c", call.bootstrap, REQUESTS_FILE }
    or { work .. "/airlock", "isolated_call", REQUESTS_FILE }
  return { type = "run", argument = argv, variable = variables, directory = work }
end

---@param outcome native.Outcome
---@return string
local function describe_ending(outcome)
  local how = outcome.stop_reason and "was stopped (" .. outcome.stop_reason .. ")"
    or outcome.signal and "was killed by signal " .. outcome.signal
    or "exited with status " .. tostring(outcome.exit_code)
  local printed = json.repair((outcome.stderr.head .. outcome.stderr.tail):sub(-SHOWN_ERROR_BYTES))
  return "the tool's process " .. how .. (printed ~= "" and ": " .. printed or "")
end

--- The caller closes the sandbox, and stops it if the call runs out of time.
---@param execution execution.Execution
---@param sandbox sandbox.Sandbox
---@param call execution.IsolatedCall
---@return {output: string, ending: string, too_large: boolean}
function M.run(execution, sandbox, call)
  local decision, files = execution.decision, files_for(execution.request.app, call)
  local on_disk = call.mode == "local" or decision.profile.workspace_storage == "disk"
  local limits = decision.limits
  local quota = quotas.of(limits, files, on_disk)
  provision.build(sandbox, execution, quota)
  if sandbox.ready:wait() then
    inputs.place(sandbox, files)
  end
  if not sandbox.ended.values then
    sandbox:start(command_for(decision, sandbox.paths, call), {
      timeout_ms = plans.thousandths(limits.timeout_s),
      cpu_limit_ms = plans.thousandths(limits.max_cpu_seconds),
      monitor_interval_ms = plans.thousandths(limits.workspace_monitor_interval_s),
      output_limit = MAX_OUTPUT_BYTES,
    })
    if on_disk then
      quotas.monitor(sandbox, quota, limits.workspace_monitor_interval_s)
    end
  end
  local outcome = sandbox.ended:wait()
  if outcome.failure then
    errors.raise("sandbox_failed", outcome.failure)
  end
  local too_large = outcome.stdout.total > MAX_OUTPUT_BYTES
  local output = outcome.stdout.head .. (too_large and "" or outcome.stdout.tail)
  return { output = output, ending = describe_ending(outcome), too_large = too_large }
end

return M
