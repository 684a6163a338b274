--- What runs inside the process or sandbox of an isolated Lua tool. `supervisor.isolated` writes its
--- file: the app's Lua, the request "load" and the request "call", a line each.
local invoke = require("supervisor.invoke")
local json = require("base.json")
local lua_tools = require("supervisor.kinds.lua")
local signature = require("supervisor.signature")
local tool_context = require("supervisor.ctx")
local uv = require("luv")

local M = {}

local FORMAT = { bytes = true, max_depth = 100 }

---@param method string
---@param params table
local function notify(method, params)
  io.stdout:write(assert(json.encode({ method = method, params = params }, FORMAT)), "\n")
end

---@param _ table
---@param name string
local function refuse_part(_, name)
  error("an isolated tool has no ctx." .. tostring(name), 2)
end

---@param request table
---@return table
local function new_context(request)
  local ctx = { crypto = tool_context.CRYPTO }
  for _, key in ipairs({ "identity", "app_call", "call_id", "config" }) do
    ctx[key] = request[key]
  end
  function ctx.sleep(seconds)
    uv.sleep(math.ceil(seconds * 1000))
  end
  function ctx.log(value)
    notify("log", { text = json.repair(tool_context.log_text(value)) })
  end
  function ctx.emit(kind, data)
    notify("emit", { type = kind, data = data })
  end
  function ctx.delta(text, marker)
    notify("delta", { text = text, marker = marker })
  end
  return setmetatable(ctx, { __index = refuse_part })
end

---@param sources table<string, string>
---@param ref string
---@param request table
---@return string? value_json, policy.Denial? denial
local function perform(sources, ref, request)
  local ctx = new_context(request)
  local printing = { ctx = ctx }
  require("supervisor.scheduler").current = printing
  local defined = lua_tools.evaluate(lua_tools.new_environment(sources), ref)[request.name]
  local tool =
    { id = request.name, params = defined.params or {}, param_names = {}, bind = {}, run = defined.run }
  for name in pairs(tool.params) do
    table.insert(tool.param_names, name)
  end
  local bound, denial = signature.bind(tool, request.arguments)
  if not bound then
    return nil, denial
  end
  local call = { tool = tool, tool_id = tool.id, params = request.arguments, bound = bound }
  return invoke.run_lua(call, ctx)
end

---@param arguments string[]
---@return integer status
function M.main(arguments)
  local next_line = io.lines(arguments[1])
  local sources = json.decode(next_line())
  local loading, calling = json.decode(next_line(), FORMAT), json.decode(next_line(), FORMAT)
  io.stdout:write('{"id":', loading.id, ',"result":{}}\n')
  local finished, value_json, denial = pcall(perform, sources, loading.params.ref, calling.params)
  if finished and value_json then
    io.stdout:write('{"id":', calling.id, ',"result":{"value":', value_json, "}}\n")
    return 0
  end
  denial = denial or invoke.tool_error(value_json)
  local problem = { code = denial.code, message = json.repair(denial.message) }
  problem.data = json.encode(denial.details, FORMAT) and denial.details or nil
  io.stdout:write(assert(json.encode({ id = calling.id, error = problem }, FORMAT)), "\n")
  return 0
end

return M
