--- The REPL's commands for tools: listing, calling and watching them.
local arguments = require("cli.repl.arguments")
local display = require("cli.repl.display")
local errors = require("base.errors")
local execution_views = require("cli.repl.execution_views")
local executions = require("cli.repl.executions")
local help = require("cli.repl.help")
local json = require("base.json")
local pretty = require("cli.repl.pretty")
local tables = require("base.tables")
local terminal = require("base.terminal")
local views = require("cli.repl.sandbox_views")
local waiting = require("cli.repl.waiting")

local M = {}

--- A call comes from a real execution, so that it meets every check and is audited like any other.
local CALLING_PROGRAM = [[
import sys
from airlock.values import decode, encode

call = decode(Path("call.json").read_bytes())
try:
    answer = {"value": tool_call(call["tool"], call["params"])}
except ToolError as error:
    answer = {"error": {"code": error.code, "message": error.message, "details": error.details}}
sys.stdout.buffer.write(encode(answer))
]]

local WATCH_OPTIONS = {
  denials = "boolean",
  tool = "string",
  user = "string",
  app = "string",
  count = "number",
  seconds = "number",
  each = "function",
}

local Refusal = {}

function Refusal.__tostring(refusal)
  return refusal.code .. ": " .. refusal.message
end

---@param refusal table
---@return string
local function refusal_view(refusal)
  local details = type(refusal.details) == "table" and refusal.details or {}
  local facts = { { "rule", views.rule(details) } }
  for key, value in pairs(details) do
    facts[#facts + 1] = key ~= "rule" and key ~= "rule_at" and { terminal.harmless(tostring(key)), value }
      or nil
  end
  return display.paint("red", display.safe(tostring(refusal))) .. "\n" .. display.facts(facts)
end

---@param connection repl.Connection
---@param tool string
---@param params table?
---@param who any
---@return any value, table? refusal
local function call(connection, tool, params, who)
  arguments.check(tool, "string", "the tool's id")
  local request = { tool = tool, params = arguments.check(params, "table?", "the parameters") or {} }
  local text = errors.check("usage", json.encode(request, { bytes = true }))
  local body = { code = CALLING_PROGRAM, inputs = { ["call.json"] = { text = text } } }
  local result =
    executions.submit(connection, body, arguments.caller(who, { profile = "string", timeout = "number" }))
  if result.error ~= json.null then
    errors.raise("unavailable", result.error.code .. ": " .. result.error.message)
  elseif result.truncated then
    errors.raise("unavailable", "the tool ran, but its value is larger than the profile's max_output_bytes")
  end
  local answer = errors.check("unavailable", json.decode(result.stdout, { bytes = true, max_depth = 250 }))
  if answer.error then
    return nil, display.with_view(setmetatable(answer.error, Refusal), refusal_view)
  end
  return answer.value
end

--- As `lookup(sku, [limit])`.
---@param tool table
---@return string
local function signature(tool)
  local schema, required, names = tool.input_schema, {}, {}
  for _, name in ipairs(schema.required or {}) do
    required[name] = true
  end
  for name in pairs(schema.properties or {}) do
    names[#names + 1] = required[name] and name or "[" .. name .. "]"
  end
  table.sort(names, function(a, b)
    return a:gsub("^%[", "~") < b:gsub("^%[", "~")
  end)
  return tool.id .. "(" .. table.concat(names, ", ") .. ")"
end

---@param event table
---@return string
local function event_line(event)
  if event.type == "reloaded" then
    return display.paint("cyan", "reloaded; generation " .. event.generation)
  elseif event.type == "reload_failed" then
    return display.paint("red", display.safe("not reloaded: " .. event.message))
  end
  local head = ("%s  %s  "):format(
    execution_views.short_id(event.execution_id),
    terminal.harmless(event.user or "-")
  )
  local tool = terminal.harmless(event.tool_id or "?")
  local params = event.params and " " .. display.clip(pretty.line(event.params), 60) or ""
  if event.type == "tool_begin" then
    return head .. "call    " .. tool .. params
  elseif event.type == "tool_end" then
    local outcome = event.code and display.paint("red", "failed  ") or display.paint("green", "ok      ")
    return head
      .. outcome
      .. tool
      .. " "
      .. terminal.harmless(event.code or ("in " .. views.duration(event.duration_ms)))
  end
  local rule = views.rule(event)
  local why = terminal.harmless(event.code .. (rule and " (" .. rule .. ")" or ""))
  return head .. display.paint("red", "denied  ") .. tool .. params .. ": " .. display.paint("red", why)
end

---@param event table
local function show_event(event)
  if display.as_json then
    return display.show(event)
  end
  display.write(os.date("%H:%M:%S  ") .. event_line(event) .. "\n")
end

---@param event table
---@param options table
---@return boolean
local function is_wanted(event, options)
  local tool = event.tool_id or ""
  return not (options.denials and event.type ~= "tool_denied")
    and (options.user or event.user) == event.user
    and (options.app or event.app) == event.app
    and (not options.tool or tool == options.tool or tool:match("^[^.]*") == options.tool)
end

---@param connection repl.Connection
---@param options any
local function watch(connection, options)
  options = arguments.options(type(options) == "function" and { each = options } or options, WATCH_OPTIONS)
  local left, is_enough = options.count or math.huge, false
  local is_over = options.seconds and waiting.deadline(options.seconds)
  connection:events({ method = "GET", path = "/control/events", is_over = is_over }, function(event)
    if event.type == "watching" then
      display.note("Watching " .. (options.denials and "denials" or "tool calls") .. "; Ctrl-C stops.")
    elseif event.type == "dropped" then
      display.note(("Fell behind, and missed %d events."):format(event.count))
    elseif is_wanted(event, options) then
      left = left - 1
      is_enough = (options.each or show_event)(event) == false
    end
    is_enough = is_enough or left <= 0
    return is_enough
  end)
  if not is_enough and not (is_over and is_over()) then
    errors.raise("unavailable", "the server has stopped")
  end
end

---@param environment repl.Environment
---@param connection repl.Connection
function M.install(environment, connection)
  local define = help.definer("Tools and policy", environment.globals)

  local function list(who)
    local options = arguments.caller(who)
    local body = { app = options.app, agent = options.agent, context = arguments.context(nil, options) }
    return display.as_table(connection:request("POST", "/control/tools", body).tools, {
      { "tool", signature },
      {
        "needs",
        function(tool)
          return table.concat(tool.grants, " ")
        end,
      },
      {
        "cost",
        function(tool)
          return tool.cost > 0 and tool.cost or nil
        end,
      },
      {
        "description",
        function(tool)
          return tool.description:match("^[^\n]*")
        end,
      },
    }, "No tools.")
  end
  define({ "tools([WHO])", "List those that an agent may call", arguments.CALLER_HELP }, list)

  define({
    "call(TOOL, [PARAMS, WHO])",
    "Call one as a user; it really runs",
    "Returns its value, or nil and { code, message, details }. It is charged and audited.\n"
      .. arguments.CALLER_HELP
      .. '\n    call("stock.lookup", { sku = "A" }, "alice")',
  }, function(tool, params, who)
    return call(connection, tool, params, who)
  end)

  define({
    "watch([OPTIONS])",
    "Show calls and denials as they happen",
    [[
OPTIONS: denials = true; tool (an id or alias), user or app to see only those; count or
seconds to stop by itself; each, a function that gets each event and may return false.
    watch({ denials = true, user = "alice" })]],
  }, function(options)
    watch(connection, options)
  end)

  function environment.hints.arguments.call()
    return tables.map(connection:is_up() and list() or {}, "id")
  end
end

return M
