--- Runs one admitted call's tool, and turns however it ends into an answer.
local crypto = require("native.crypto")
local json = require("host.json")
local runner = require("host.supervisor.runner")

local M = {}

local MAX_RESULT_BYTES = 16 * 1024 * 1024

local CRYPTO = { sha256 = crypto.sha256, hmac_sha256 = crypto.hmac_sha256 }

---@param execution supervisor.Execution
---@param call supervisor.Call
---@return tools.Context
local function new_context(execution, call)
  local secrets = execution.app.secrets
  return {
    identity = execution.shown_context.request,
    app_call = execution.shown_context.app_call,
    call_id = call.id,
    config = call.tool.config,
    crypto = CRYPTO,
    sleep = runner.sleep,
    secret = function(name)
      return secrets[name] or error("the descriptor has no secret '" .. tostring(name) .. "'", 2)
    end,
    log = function(text)
      execution.journal:log(call.tool_id, type(text) == "table" and json.encode(text) or tostring(text))
    end,
  }
end

---@param problem any what a tool raised, or returned after nil
---@return policy.Denial
local function tool_error(problem)
  if type(problem) ~= "table" then
    return { code = "tool_error", message = tostring(problem) }
  end
  local message = rawget(problem, "message")
  return {
    code = "tool_error",
    message = type(message) == "string" and message or "the tool failed",
    details = json.type(problem) == "object" and problem or nil,
  }
end

--- A Lua string does not say whether it is text or bytes. One that arrived as bytes leaves as bytes.
---@param call supervisor.Call
---@return table<string, true>?
local function strings_that_are_bytes(call)
  local binary
  for name, param in pairs(call.tool.params) do
    if param.type == "bytes" and json.type(call.params[name]) == "bytes" then
      binary = binary or {}
      binary[call.bound[name]] = true
    end
  end
  return binary
end

---@param execution supervisor.Execution
---@param call supervisor.Call
---@param ctx tools.Context
---@return string? value_json, policy.Denial? denial
local function run_and_encode(execution, call, ctx)
  local binary = strings_that_are_bytes(call)
  local value, problem = call.tool.run(ctx, call.bound)
  if not value and problem ~= nil then
    return nil, tool_error(problem)
  end
  local options =
    { bytes = true, binary = binary, filter = execution.app.scrub, max_bytes = MAX_RESULT_BYTES }
  local text, message, code = json.encode(value, options)
  if code == "too_large" then
    return nil, { code = "result_too_large", message = call.tool_id .. " returned more than 16 MiB" }
  elseif not text then
    return nil, tool_error(call.tool_id .. " returned a value that is not JSON: " .. message)
  end
  return text
end

---@param call supervisor.Call
---@param ending runner.Ending
---@param problem any
---@return policy.Denial
local function denial_for(call, ending, problem)
  if ending == "timed_out" then
    local message = "%s did not finish in time; it has %.14g s, which timeout_s in its definition changes"
    return { code = "tool_timeout", message = message:format(call.tool_id, call.tool.timeout_s) }
  elseif ending == "abandoned" then
    return {
      code = "outcome_unknown",
      message = "the execution ended while " .. call.tool_id .. " was running",
    }
  elseif ending == "out_of_memory" then
    return tool_error(call.tool_id .. " ran out of memory; an app's tools share 1 GiB")
  end
  return tool_error(problem)
end

--- `on_end` is called exactly once, perhaps before this returns.
---@param execution supervisor.Execution
---@param call supervisor.Call
---@param on_end fun(value_json: string?, denial: policy.Denial?)
---@return runner.Run
function M.start(execution, call, on_end)
  local ctx = new_context(execution, call)
  local value_json, denial
  return runner.start(
    function()
      value_json, denial = run_and_encode(execution, call, ctx)
    end,
    call.tool.timeout_s,
    function(ending, problem)
      if ending ~= "finished" then
        value_json, denial = nil, denial_for(call, ending, problem)
      end
      on_end(value_json, denial)
    end,
    ctx.log
  )
end

return M
