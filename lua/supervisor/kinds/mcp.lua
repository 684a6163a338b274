--- The tools of an MCP server, over stdio or streamable HTTP. They are listed once, when the app loads.
local errors = require("base.errors")
local json = require("base.json")
local rpc = require("supervisor.peers.rpc")
local schemas = require("supervisor.json_schema")
local signature = require("supervisor.signature")
local task = require("base.task")

local M = {}

local VERSION = "2025-11-25"
local KNOWN_VERSIONS =
  { [VERSION] = true, ["2025-06-18"] = true, ["2025-03-26"] = true, ["2024-11-05"] = true }
local START_TIMEOUT_S, PING_TIMEOUT_S = 60, 2
local MAX_PAGES = 100

---@param app supervisor.App
---@param entry app.ToolEntry
---@param connection rpc.Connection
---@param message string
local function give_up(app, entry, connection, message)
  connection:close({ code = "outcome_unknown", message = message })
  local place = ("%s:%d: the MCP server '%s': "):format(app.file, entry.line, entry.alias)
  errors.raise("supervisor_failed", app.scrub(place .. message))
end

---@param app supervisor.App
---@param entry app.ToolEntry
---@return rpc.Connection
local function connect(app, entry)
  local connection = rpc.new(false)
  if entry.url then
    require("supervisor.peers.streamable_http").attach(connection, app, entry)
  else
    require("supervisor.peers.process").attach(connection, entry.command, app, entry)
  end
  local client = { name = "airlock", version = require("base.version") }
  local hello = { protocolVersion = VERSION, capabilities = {}, clientInfo = client }
  local result, denial = connection:ask("initialize", hello, START_TIMEOUT_S)
  local version = json.type(result) == "object" and result.protocolVersion
  if not KNOWN_VERSIONS[version] then
    give_up(app, entry, connection, denial and denial.message or "unknown protocol " .. tostring(version))
  elseif entry.url then
    local transport = connection.transport --[[@as peers.StreamableHttp]]
    transport.headers["MCP-Protocol-Version"] = version --[[@as string]]
  end
  connection:send({ method = "notifications/initialized" })
  return connection
end

--- The structured result if there is one; else a lone text as a string; else the list of content.
---@param result any
---@return any value, policy.Denial? denial
local function value_of(result)
  result = json.type(result) == "object" and result or { isError = true }
  local content, texts = json.type(result.content) == "array" and result.content or json.array(), {}
  for _, block in ipairs(content) do
    local is_text = json.type(block) == "object" and block.type == "text" and type(block.text) == "string"
    texts[#texts + 1] = is_text and block.text or nil
  end
  if result.isError == true then
    return nil, { code = "tool_error", message = texts[1] and table.concat(texts, "\n") or "the tool failed" }
  elseif result.structuredContent ~= nil and result.structuredContent ~= json.null then
    return result.structuredContent
  end
  return #content == 1 and texts[1] or content
end

--- A server that is stuck in the call would fail every later one too.
---@param connection rpc.Connection
local function replace_if_stuck(connection)
  local _, denial = connection:ask("ping", {}, PING_TIMEOUT_S)
  if denial and denial.code == "tool_timeout" then
    connection:close({ code = "outcome_unknown", message = "the MCP server was stuck, and was disconnected" })
  end
end

---@param current fun(): rpc.Connection?, errors.Error?
---@return supervisor.Forward
local function forwarder(current)
  local function attempt(call, on_cancel)
    local connection, problem = current()
    if not connection or call.has_ended then
      return nil, { code = "tool_error", message = problem and problem.message or "" }
    end
    local answer, id =
      connection:request("tools/call", { name = call.tool.name, arguments = signature.as_sent(call) })
    on_cancel(function()
      connection:give_up(id, { code = "outcome_unknown", message = "the call was cancelled" })
      connection:send({ method = "notifications/cancelled", params = { requestId = id } })
      task.start(replace_if_stuck, connection)
    end)
    return answer:wait()
  end
  return function(_, call, on_cancel)
    local result, denial = attempt(call, on_cancel)
    if denial == rpc.SESSION_EXPIRED then
      result, denial = attempt(call, on_cancel)
    end
    if denial then
      return nil, denial
    end
    return value_of(result)
  end
end

---@param tools table<string, supervisor.Defined>
---@param listed any
---@param forward supervisor.Forward
local function add_tool(tools, listed, forward)
  if json.type(listed) == "object" and type(listed.name) == "string" and listed.name:find("^[%w_./-]+$") then
    local schema = json.type(listed.inputSchema) == "object" and listed.inputSchema or { type = "object" }
    local params, open_params = schemas.to_params(schema)
    tools[listed.name] = {
      description = type(listed.description) == "string" and listed.description or nil,
      params = params,
      open_params = open_params,
      input_schema = schema,
      forward = forward,
    }
  end
end

---@param app supervisor.App
---@param entry app.ToolEntry
---@return table<string, supervisor.Defined>
function M.load(app, entry)
  local current = rpc.reconnecting(function()
    return connect(app, entry)
  end)
  local connection, problem = current()
  if not connection then
    error(problem)
  end
  local tools, cursor = {}, nil
  for _ = 1, MAX_PAGES do
    local page, denial = connection:ask("tools/list", { cursor = cursor }, START_TIMEOUT_S)
    if json.type(page) ~= "object" or json.type(page.tools) ~= "array" then
      give_up(
        app,
        entry,
        connection,
        "cannot list its tools: " .. (denial and denial.message or "not a list")
      )
    end
    for _, listed in ipairs(page.tools) do
      add_tool(tools, listed, forwarder(current))
    end
    cursor = page.nextCursor
    if type(cursor) ~= "string" or cursor == "" then
      return tools
    end
  end
  give_up(app, entry, connection, "its list of tools does not end")
  return tools
end

return M
