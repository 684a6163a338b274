--- A tool with a `runtime` other than none: each call gets a process or a sandbox of its own, with the
--- tool's code and no secret. It is sent what a Python worker is sent, and answers in the same way.
local host = require("supervisor.host")
local json = require("base.json")
local python = require("supervisor.kinds.python")
local rpc = require("supervisor.peers.rpc")
local task = require("base.task")

local M = {}

--- Keeps the requests, to hand them over all at once.
---@param lines string[]
---@return rpc.Transport
local function collector(lines)
  return {
    send = function(_, text)
      lines[#lines + 1] = text
    end,
    close = function() end,
  }
end

---@param mode string
---@param scope supervisor.Scope
---@param call supervisor.Call
---@param lines string[]
---@return {output: string, ending: string, too_large: boolean}? run, string? message
local function run(mode, scope, call, lines)
  local entry = call.tool.entry
  local is_python = entry.kind == "python"
  table.insert(lines, 1, is_python and python.first_line() or assert(json.encode(scope.app.sources)))
  return host.ask(scope.id, "isolate", {
    call_id = call.id,
    mode = mode,
    python = entry.python,
    bootstrap = is_python and python.BOOTSTRAP or nil,
    requests = table.concat(lines, "\n") .. "\n",
  })
end

---@param mode string
---@return supervisor.Forward
function M.forwarder(mode)
  return function(scope, call, on_cancel)
    local connection, lines, params = rpc.new(true), {}, python.call_params(scope, call)
    connection.transport, params.is_last = collector(lines), true
    local loaded = connection:request("load", { ref = call.tool.entry.ref, secrets = {} })
    local answer = connection:request("call", params)
    function connection.on_notification(method, notified)
      python.take_notification(scope, call, method, notified)
    end
    on_cancel(function()
      task.start(host.ask, scope.id, "stop_isolated", { call_id = call.id })
    end)
    local ran, message = run(mode, scope, call, lines)
    if not ran then
      return nil, { code = "tool_error", message = "cannot run it in the mode " .. mode .. ": " .. message }
    end
    for line in ran.output:gmatch("[^\n]+") do
      connection:receive(line)
    end
    connection:close(ran.too_large and rpc.TOO_LARGE or { code = "outcome_unknown", message = ran.ending })
    local _, load_denial = loaded:wait()
    if load_denial then
      return nil, load_denial
    end
    return python.value_of(answer:wait())
  end
end

return M
