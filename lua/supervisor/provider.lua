--- An app's named services: loads their modules, and answers a call behind both gates of consent. A direct
--- call and a relayed one both end here.
local check = require("policy.check")
local definition = require("supervisor.definition")
local errors = require("base.errors")
local json = require("base.json")
local lua_tools = require("supervisor.kinds.lua")
local operations = require("relay.operations")
local pipeline = require("supervisor.pipeline")
local responses = require("relay.responses")
local scheduler = require("supervisor.scheduler")
local tables = require("base.tables")
local task = require("base.task")
local tool_context = require("supervisor.ctx")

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

local HANDLER = check.record({
  description = check.text,
  grants = check.list(check.text),
  account = definition.account,
  run = check.of_type("function"),
}, { "run" })

local MODULE = check.map(function(key)
  local operation, hint = operations.of(key)
  return operation and HANDLER or error("there is no operation '" .. key .. "'; " .. hint, 0)
end)

--- These need the calling program, which a provider cannot reach.
local ABSENT_PARTS = { files = true, emit = true, delta = true }

--- A call as the pipeline and `ctx` know it: the parts of a scope and of a tool call that they read.
---@param app supervisor.App
---@param id string
---@param handler services.Handler
---@param call services.Call
---@param recorder supervisor.Recorder
---@return supervisor.Scope, supervisor.Call
local function as_tool_call(app, id, handler, call, recorder)
  local actor, caller = call.actor, call.caller
  local scope = {
    app = app,
    agent = caller.app == app.id and caller.agent or caller.app .. "/" .. caller.agent,
    identity = actor,
    owner = { app = app.id, tenant = actor.tenant, project = actor.project, user = actor.user },
    shown_context = { request = actor, app_call = call.app_call },
    recorder = recorder,
  }
  local tool = { grants = handler.grants or {}, account = handler.account, config = app.descriptor.settings }
  return scope, { id = id, tool_id = operations.label(call.request), tool = tool }
end

--- Consent is the providing app's to judge, from its own store.
---@param scope supervisor.Scope
---@param tool_call supervisor.Call
---@return policy.Denial?
local function check_consent(scope, tool_call)
  local granted, accounts
  if pipeline.needs_consent(tool_call.tool) then
    granted, accounts = require("supervisor.store_checks").held_grants(scope)
  end
  return pipeline.check_grants(scope, tool_call, granted, accounts)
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
  local running = scheduler.start(body, call.timeout_s, function(...)
    ended:resolve(...)
  end, ctx)
  on_cancel(function()
    scheduler.finish(running, "abandoned")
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
---@param recorder supervisor.Recorder for its `log` alone
---@param on_cancel fun(cancel: fun())
---@return string response
function Provider:answer(id, call, recorder, on_cancel)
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
  local scope, tool_call = as_tool_call(app, id, handler, call, recorder)
  local denial, problem = errors.catch(check_consent, scope, tool_call)
  if problem then
    return responses.failure("policy_error", "the store failed: " .. problem.message, nil, app.filter)
  elseif denial then
    local details = type(denial.details) == "table" and denial.details or {}
    details.rule = denial.rule
    return responses.failure(denial.code, denial.message, details)
  elseif is_cancelled then
    return responses.failure("cancelled", "the execution ended before the call could run")
  end
  return run(app, handler, for_provider(tool_context.new(scope, tool_call), call), call, on_cancel)
end

--- Raises a failure that names the file and the key at fault. Call it in a task.
---@param app supervisor.App
---@param namespace string one of the descriptor's `services`
---@return services.Provider
function M.load(app, namespace)
  local handlers = lua_tools.load(app, app.descriptor.services[namespace], function(module, ref, origin)
    return check.file(MODULE, module, ref, origin)
  end)
  return setmetatable({ app = app, handlers = handlers, operations = tables.sorted_keys(handlers) }, Provider)
end

return M
