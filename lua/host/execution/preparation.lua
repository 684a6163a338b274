--- What comes before an execution's program starts: the decision, the sandbox and the files in it.
local apps = require("app.loader")
local bundle = require("native.bundle")
local decisions = require("host.execution.decision")
local errors = require("base.errors")
local inputs = require("host.execution.inputs")
local pathname = require("base.pathname")
local provision = require("host.execution.provision")
local quotas = require("host.execution.quota")
local uv = require("luv")

local M = {}

---@param source string?
---@return execution.Input[]
function M.program_files(source)
  local loader = bundle.read("guest/main.py")
  return source
      and {
        { name = "main.py", type = "file", data = loader, size = #loader },
        { name = "user_code.py", type = "file", data = source, size = #source },
      }
    or {}
end

---@param execution execution.Execution
---@return boolean
function M.is_on_disk(execution)
  return execution.mode == "local" or execution.decision.profile.workspace_storage == "disk"
end

---@param execution execution.Execution
function M.decide(execution)
  local request = execution.request
  execution.agent = apps.agent(request.app, request.agent)
  local question = decisions.question(request, execution.agent)
  execution.decision = request.decision
    or request.server and request.server.decisions:decide(question)
    or decisions.ask(question, execution.supervisor)
  execution.profile.name = pathname.base_name(question.profile):gsub("%.lua$", "")

  local files = { unpack(execution.programs) }
  for _, input in ipairs(request.inputs) do
    files[#files + 1] = input
  end
  inputs.check_names(files, request.references)
  local is_on_disk = M.is_on_disk(execution)
  execution.quota = quotas.of(execution.decision.limits, files, is_on_disk)
  if #request.inputs > 0 and not is_on_disk and execution.quota.input_bytes > uv.get_total_memory() / 2 then
    local advice = 'set workspace_storage = "disk" in the profile'
    errors.raise("bad_input", "the inputs would take over half of this machine's memory; " .. advice)
  end
end

---@param execution execution.Execution
function M.build(execution)
  local quota, server = execution.quota, execution.request.server
  if quota.bytes and quota.input_bytes > quota.bytes then
    execution.sandbox = execution.sandbox or execution.request.open_sandbox(execution.mode)
    execution.sandbox:stop("space_bytes")
  elseif server then
    server.supply:provide(execution)
  else
    provision.build(execution.sandbox, execution, quota)
  end
end

---@param execution execution.Execution
---@param files execution.Input[]
function M.place(execution, files)
  if #files > 0 and execution.sandbox.ready:wait() and not execution.sandbox.ended.values then
    for name, stamp in pairs(inputs.place(execution.sandbox, files)) do
      execution.input_stamps[name] = stamp
    end
  end
end

return M
