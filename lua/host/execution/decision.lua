--- Asks an app's policy what sandbox a request gets.
local command = require("host.execution.command")
local failure = require("host.failure")

local M = {}

---@param request execution.Request
---@return app.Agent
function M.agent(request)
  local agents = request.app.descriptor.agents
  if not agents[request.agent] then
    local hint = require("policy.suggest").hint(request.agent, agents)
    local place = request.app.id and request.app.file .. " has" or "without --app there is"
    failure.raise("bad_input", string.format("%s no agent '%s'; %s", place, request.agent, hint))
  end
  return agents[request.agent]
end

--- Running without something that the descriptor asks for would be a silent fallback.
---@param request execution.Request
---@param agent app.Agent
---@return string? what
local function first_unsupported(request, agent)
  local descriptor = request.app.descriptor
  local mode = request.mode or agent.runtime.mode or descriptor.runtime.mode or "native"
  if mode ~= "native" then
    return "the mode '" .. mode .. "' (--mode native overrides the descriptor)"
  elseif agent.budget and next(agent.budget) then
    return "an agent's 'budget'"
  end
  for _, entry in ipairs(agent.tools) do
    if entry.kind ~= "lua" or entry.runtime and next(entry.runtime) then
      local what = entry.kind ~= "lua" and "tools of the kind '" .. entry.kind .. "'"
        or "a tool's own 'runtime'"
      return string.format("%s (%s:%d)", what, request.app.file, entry.line)
    end
  end
end

---@param request execution.Request
---@param agent app.Agent
---@return script.PlanQuestion
function M.question(request, agent)
  local app = request.app
  local unsupported = first_unsupported(request, agent)
  if unsupported then
    failure.raise("unavailable", "this version of Airlock does not support " .. unsupported)
  end
  for _, key in ipairs({ "tenant", "project" }) do
    local pinned, asked = app.descriptor[key], request.context.request[key]
    if pinned and asked and asked ~= pinned then
      failure.raise(
        "bad_input",
        ("the context's %s is '%s', but the app serves only '%s'"):format(key, asked, pinned)
      )
    end
    request.context.request[key] = asked or pinned
  end

  local question = {
    profile = "executor",
    profile_place = "",
    request = { kind = "execution", app = app.id, agent = request.agent, identity = request.context.request },
    descriptor_limits = {},
    call_limits = request.limits,
    caller_environment = command.caller_environment(app),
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
