--- Asks an app's policy what sandbox a request gets.
local apps = require("host.app.loader")
local command = require("host.execution.command")
local failure = require("host.failure")

local M = {}

local REFUSED_MODES = {
  none = "the mode 'none' is for trusted tools; to run a program without a sandbox, use the mode 'local'",
  docker = "this version of Airlock does not support the mode 'docker' (--mode overrides the descriptor)",
  external = "this version of Airlock does not support the mode 'external' (--mode overrides the descriptor)",
}

---@param request execution.Request
---@return string
function M.mode(request)
  local descriptor = request.app.descriptor
  local agent = descriptor.agents[request.agent]
  return request.mode or agent and agent.runtime.mode or descriptor.runtime.mode or "native"
end

---@param request execution.Request
---@param agent app.Agent
---@return script.PlanQuestion
function M.question(request, agent)
  local app, refusal = request.app, REFUSED_MODES[M.mode(request)]
  if refusal then
    failure.raise("unavailable", refusal)
  end
  apps.check_supported(app, agent)
  apps.pin_identity(app, request.context.request)

  local question = {
    profile = "executor",
    profile_place = "",
    request = { kind = "execution", app = app.id, agent = request.agent, identity = request.context.request },
    descriptor_limits = {},
    call_limits = request.limits,
    caller_environment = request.server and request.server.environment or command.caller_environment(app),
  }
  for _, runtime in ipairs({ app.descriptor.runtime, agent.runtime }) do
    for key, value in pairs(runtime.limits) do
      question.descriptor_limits[key] = value
    end
    if runtime.profile then
      question.profile, question.profile_place =
        runtime.profile, app.file .. ":" .. runtime.profile_line .. ": "
    end
  end
  if request.profile then
    question.profile, question.profile_place = request.profile, ""
  end
  return question
end

--- An app's own Lua runs only in its supervisor. With none, the shipped policy is asked here.
---@param question script.PlanQuestion
---@param supervisor execution.Supervisor?
---@return script.Decision
function M.ask(question, supervisor)
  if supervisor then
    return supervisor:plan(question)
  end
  local policy = failure.check("bad_profile", require("host.script.policy").load({}))
  return failure.check("bad_profile", policy:plan(question))
end

return M
