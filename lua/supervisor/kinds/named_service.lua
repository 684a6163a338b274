--- The `named_services` tools. A service of this app is called directly, and any other through the relay.
local json = require("base.json")
local operations = require("relay.operations")
local policy = require("policy.services")
local responses = require("relay.responses")
local signature = require("supervisor.signature")
local wire = require("relay.wire")

local M = {}

--- Twice the default lease, so that a call can outlive the worker that first took it.
local DEFAULT_TIMEOUT_S = 60
--- The pipeline's own deadline must not come before the service's, whose answer says more.
local MARGIN_S = 5
--- What a request of 16 MiB could carry as `content`.
local MAX_FILE_BYTES = 12 * 1024 * 1024

local PARAMS = {
  action = { type = "string", min = 1, max = 128, description = "What to do, such as send." },
  collection = { type = "string", description = "Which of the service's collections." },
  content = {
    type = "bytes",
    description = "Default: the file `name` in FILES_DIR or the current directory.",
  },
  cursor = { type = "string", description = "Where an earlier page ended." },
  filters = { type = "object" },
  limit = { type = "integer", min = 1 },
  mime = { type = "string" },
  name = { type = "string", description = "The file's name." },
  object = { type = "object" },
  object_kind = { type = "string" },
  object_ref = { type = "string", description = "An object, as the service names it." },
  payload = { type = "object", description = "Whatever else the service takes." },
  query = { type = "string" },
}

--- Name, operation, description, and parameters, of which those with ! are required.
local TOOLS = {
  { "provider_about", "provider.about", "Ask a service what it offers.", "" },
  { "object_schema", "object.schema", "Get the shape of a service's objects.", "object_kind object_ref" },
  { "list_objects", "object.list", "List a service's objects.", "collection filters limit cursor" },
  {
    "search_objects",
    "object.search",
    "Search a service's objects.",
    "query collection filters limit cursor",
  },
  { "get_object", "object.get", "Get one object.", "object_ref!" },
  { "upsert_object", "object.upsert", "Create or change an object.", "object_ref object" },
  { "delete_object", "object.delete", "Delete an object.", "object_ref!" },
  { "object_action", "object.action", "Have a service do something.", "action! object_ref" },
  { "host_file", "object.host_file", "Give a service a file.", "name! content mime object_ref" },
}

---@type table<supervisor.App, relay.Caller>
local callers = {}

---@param app supervisor.App
---@param id string
---@param call services.Call
---@param on_cancel fun(cancel: fun())
---@return string response
local function relay(app, id, call, on_cancel)
  if not app.descriptor.data_bus then
    local message = "this app neither provides '%s' under config.services, nor has a config.data_bus"
    return responses.failure("no_provider", message:format(call.request.namespace))
  end
  if not callers[app] then
    local address = require("relay.redis.address").with_secret(app.descriptor.data_bus.url, app.secrets)
    callers[app] = require("relay.caller").new(address)
  end
  return callers[app]:call(id, call, on_cancel)
end

--- The program's files are here and not where the provider is, so the bytes travel with the call.
---@param scope supervisor.Scope
---@param request services.Request
---@return string? problem
local function attach_content(scope, request)
  local content, message = require("supervisor.ctx.files").ask_host(scope, "read", request.name)
  if content and #content > MAX_FILE_BYTES then
    return "'" .. request.name .. "' is larger than 12 MiB"
  end
  request.content = content and json.bytes(content)
  return message
end

---@param response table
---@return policy.Denial?
local function refusal_in(response)
  local problem = response.error
  return type(problem) == "table" and type(problem.code) == "string" and problem or nil
end

---@param entry app.ToolEntry
---@param providers table<string, services.Provider>
---@param operation string
---@return supervisor.Forward
local function forwarder(entry, providers, operation)
  return function(scope, tool_call, on_cancel)
    local request = signature.as_sent(tool_call)
    request.operation, request.payload = operation, request.payload or {}
    local problem = operation == "object.host_file" and not request.content and attach_content(scope, request)
    if problem or tool_call.has_ended then
      return nil, { code = "tool_error", message = problem or "the execution has ended" }
    end
    local call = {
      actor = scope.identity,
      caller = { app = scope.app.id, agent = scope.agent },
      app_call = scope.shown_context.app_call,
      request = request,
      timeout_s = (entry.namespaces[request.namespace] or {}).timeout_s or DEFAULT_TIMEOUT_S,
    }
    local provider = providers[request.namespace]
    -- A direct call is encoded too, so that the provider cannot tell the two paths apart.
    local text = provider
        and provider:answer(tool_call.id, wire.decode_call(wire.encode_call(call)), scope.recorder, on_cancel)
      or relay(scope.app, tool_call.id, call, on_cancel)
    local response = json.decode(text, { bytes = true })
    if json.type(response) ~= "object" or not (response.ok == true or refusal_in(response)) then
      response =
        json.decode(responses.unfinished(request, "bad_message", "got a reply that is not a response"))
    end
    tool_call.refusal = refusal_in(response)
    return response
  end
end

---@param entry app.ToolEntry
---@param operation string
---@return pipeline.Step
local function screener(entry, operation)
  return function(scope, call)
    local app = scope.app
    local question = {
      namespace = call.bound.namespace,
      operation = operation,
      action = call.bound.action,
      configured = entry.namespaces,
      selected = scope.selected_namespaces,
      disabled_tools = {},
      identity = scope.identity,
    }
    for name in pairs(scope.disabled) do
      table.insert(question.disabled_tools, name)
    end
    if app.policy.overrides.services then
      return app.policy:denial("services", question)
    end
    return (select(2, policy.check(question)))
  end
end

--- For a model to read: each namespace that allows the operation, or just some of its actions.
---@param entry app.ToolEntry
---@param operation string
---@return string[]
local function offers(entry, operation)
  local found = {}
  for namespace, settings in pairs(entry.namespaces) do
    for _, name in ipairs(settings.allowed) do
      local action = name:match("^object%.action%.(.*)")
      if operations.of(name) == operation then
        found[#found + 1] = namespace .. (action and " (action " .. action .. ")" or "")
      end
    end
  end
  table.sort(found)
  return found
end

---@param names string
---@param namespaces string[]
---@return table<string, tools.Param>
local function params_of(names, namespaces)
  local description = "One of: " .. table.concat(namespaces, ", ") .. "."
  local params = { namespace = { type = "string", required = true, max = 128, description = description } }
  for name, mark in (names .. " payload"):gmatch("([%w_]+)(!?)") do
    params[name] = { required = mark == "!" or nil }
    for key, value in pairs(PARAMS[name]) do
      params[name][key] = value
    end
  end
  return params
end

--- Sets the entry's `allowed` to the tools that some namespace has a use for.
---@param app supervisor.App
---@param entry app.ToolEntry
---@return table<string, supervisor.Defined>
function M.load(app, entry)
  local providers, longest_s, tools = {}, 0, {}
  for namespace, settings in pairs(entry.namespaces) do
    providers[namespace] = (app.descriptor.services or {})[namespace]
      and require("supervisor.provider").load(app, namespace)
    longest_s = math.max(longest_s, settings.timeout_s or DEFAULT_TIMEOUT_S)
  end
  entry.allowed = {}
  for _, row in ipairs(TOOLS) do
    local name, operation, description, params = unpack(row)
    local namespaces = offers(entry, operation)
    entry.allowed[#entry.allowed + 1] = namespaces[1] and name
    tools[name] = {
      description = description .. " Returns {ok, ret, error}.",
      params = params_of(params, namespaces),
      timeout_s = longest_s + MARGIN_S,
      screen = screener(entry, operation),
      forward = forwarder(entry, providers, operation),
    }
  end
  return tools
end

return M
