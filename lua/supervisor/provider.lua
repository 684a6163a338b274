--- An app's named services: loads their modules, and answers a call behind both gates of consent. A direct
--- call and a relayed one both end here.
local check = require("policy.check")
local contexts = require("supervisor.context")
local errors = require("base.errors")
local json = require("base.json")
local lua_tools = require("supervisor.kinds.lua")
local operations = require("relay.operations")
local pipeline = require("supervisor.pipeline")
local responses = require("relay.responses")
local runner = require("supervisor.runner")
local task = require("base.task")

local M = {}

---@class services.Handler
---@field grants string[]?
---@field account tools.Account?
---@field run fun(ctx: tools.Context, request: services.Request): any, any

---@class services.Provider
---@field operations string[] sorted
---@field private app supervisor.App
---@field private handlers table<string, services.Handler>
local Provider = {}
Provider.__index = Provider

local claims = check.list(check.text)

local HANDLER = check.record({
  description = check.text,
  grants = claims,
  account = check.record({ provider = check.text, claims = claims }, { "provider", "claims" }),
  run = check.of_type("function"),
}, { "run" })

local MODULE = check.map(function(key)
  local operation, hint = operations.of(key)
  return operation and HANDLER or error("there is no operation '" .. key .. "'; " .. hint, 0)
end)

--- These belong to an execution, which a worker does not have.
local ABSENT_PARTS = { files = true, emit = true, delta = true }

--- A call as the pipeline and `ctx` know it: the parts of an execution and of a tool call that they read.
---@param app supervisor.App
---@param id string
---@param handler services.Handler
---@param call services.Call
---@param journal supervisor.Journal
---@return supervisor.Execution, supervisor.Call
local function as_tool_call(app, id, handler, call, journal)
  local actor, caller = call.actor, call.caller
  local execution = {
    app = app,
    agent = caller.app == app.id and caller.agent or caller.app .. "/" .. caller.agent,
    identity = actor,
    owner = { app = app.id, tenant = actor.tenant, project = actor.project, user = actor.user },
    shown_context = { request = actor, app_call = call.app_call },
    journal = journal,
  }
  local tool = { grants = handler.grants or {}, account = handler.account, config = app.descriptor.settings }
  return execution, { id = id, tool_id = operations.label(call.request), tool = tool }
end

--- Consent is the providing app's to judge, from its own store.
---@param execution supervisor.Execution
---@param tool_call supervisor.Call
---@return policy.Denial?
local function check_consent(execution, tool_call)
  local granted, accounts
  if tool_call.tool.grants[1] or tool_call.tool.account then
    local database = require("supervisor.ledger").database(execution.app)
    granted, accounts = require("store.grants").held(database, execution.owner, execution.agent)
  end
  return pipeline.check_grants(execution, tool_call, granted, accounts)
end

---@param ctx tools.Context
---@param call services.Call
---@return tools.Context
local function for_provider(ctx, call)
  return setmetatable({ caller = call.caller }, {
    __index = function(_, name)
      return ABSENT_PARTS[name] and error("a provider has no ctx." .. name, 2) or ctx[name]
    end,
  })
end

--- A provider may choose its own code.
---@param problem any what it raised, or returned after nil
---@param scrub (fun(text: string): string)?
---@return string
local function refusal(problem, scrub)
  if type(problem) ~= "table" then
    return responses.failure("tool_error", tostring(problem), nil, scrub)
  end
  local code, message = rawget(problem, "code"), rawget(problem, "message")
  message = type(message) == "string" and message or "the provider refused"
  if type(code) ~= "string" then
    return responses.failure("tool_error", message, problem, scrub)
  end
  return responses.failure(code, message, rawget(problem, "details"), scrub)
end

---@param app supervisor.App
---@param handler services.Handler
---@param ctx tools.Context
---@param call services.Call
---@param on_cancel fun(cancel: fun())
---@return string response
local function run(app, handler, ctx, call, on_cancel)
  local given, ended, response = call.request, task.future(), nil
  -- The provider may change what it is given.
  call.request = { namespace = given.namespace, operation = given.operation, action = given.action }
  given.content = json.type(given.content) == "bytes" and tostring(given.content) or given.content
  local function body()
    local value, problem = handler.run(ctx, given)
    if value or problem == nil then
      response = responses.success(call.request, value, app.filter)
    else
      response = refusal(problem, app.filter)
    end
  end
  local running = runner.start(body, call.timeout_s, function(...)
    ended:resolve(...)
  end, ctx)
  on_cancel(function()
    runner.finish(running, "abandoned")
  end)
  local ending, problem = ended:wait()
  if ending == "failed" then
    return refusal(problem, app.filter)
  elseif ending == "timed_out" then
    return responses.timed_out(call)
  elseif ending ~= "finished" then
    return responses.unfinished(call.request, "tool_error", "was stopped: " .. ending:gsub("_", " "))
  end
  return response --[[@as string]]
end

--- Never raises. Call it in a task.
---@param id string
---@param call services.Call a copy that the provider may keep
---@param journal supervisor.Journal for its `log` alone
---@param on_cancel fun(cancel: fun())
---@return string response
function Provider:answer(id, call, journal, on_cancel)
  local app, request, is_cancelled = self.app, call.request, false
  local handler = request.action and self.handlers["object.action." .. request.action]
    or self.handlers[request.operation]
  if not handler then
    local message = operations.label(request) .. " is not an operation of this provider"
    return responses.failure(
      "unknown_operation",
      message,
      { operations = json.array({ unpack(self.operations) }) }
    )
  end
  on_cancel(function()
    is_cancelled = true
  end)
  local execution, tool_call = as_tool_call(app, id, handler, call, journal)
  local denial, problem = errors.catch(check_consent, execution, tool_call)
  if problem then
    return responses.failure("policy_error", "the store failed: " .. problem.message, nil, app.filter)
  elseif denial then
    local details = type(denial.details) == "table" and denial.details or {}
    details.rule = denial.rule
    return responses.failure(denial.code, denial.message, details)
  elseif is_cancelled then
    return responses.failure("cancelled", "the execution ended before the call could run")
  end
  return run(app, handler, for_provider(contexts.new(execution, tool_call), call), call, on_cancel)
end

--- Raises a failure that names the file and the key at fault. Call it in a task.
---@param app supervisor.App
---@param namespace string one of the descriptor's `services`
---@return services.Provider
function M.load(app, namespace)
  local handlers = lua_tools.load(app, app.descriptor.services[namespace], function(module, ref, origin)
    return check.file(MODULE, module, ref, origin)
  end)
  local names = {}
  for name in pairs(handlers) do
    names[#names + 1] = name
  end
  table.sort(names)
  return setmetatable({ app = app, handlers = handlers, operations = names }, Provider)
end

return M
