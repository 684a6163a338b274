--- The checks that every call passes before its tool may run, in order. The bridge has checked the peer.
local json = require("host.json")
local signature = require("host.supervisor.signature")
local suggest = require("policy.suggest")

local M = {}

local LONGEST_TEXT = 200
local SMALL_REQUEST_BYTES = 16 * 1024
local MAX_HEAP_KIB = 512 * 1024

---@class supervisor.Call
---@field id string
---@field began_ns number
---@field tool_id string?
---@field reason string?
---@field params table<string, any>? as they arrived
---@field tool supervisor.Tool?
---@field bound table<string, any>? as the tool gets them

---@alias pipeline.Step fun(execution: supervisor.Execution, call: supervisor.Call): policy.Denial?

--- Decoded JSON can take thirty times its text, and the bridge counts only the text.
---@return boolean
local function is_short_of_memory()
  if collectgarbage("count") > MAX_HEAP_KIB then
    collectgarbage()
  end
  return collectgarbage("count") > MAX_HEAP_KIB
end

---@param execution supervisor.Execution
---@param call supervisor.Call
---@param text string?
---@return policy.Denial?
local function read_request(execution, call, text)
  if not text then
    return { code = "request_too_large", message = "a request may take at most 16 MiB; pass less at a time" }
  end
  if #text > SMALL_REQUEST_BYTES and is_short_of_memory() then
    return {
      code = "request_too_large",
      message = "the calls in flight hold too much data; send fewer at once",
    }
  end
  local request, problem = json.decode(text, { bytes = true })
  if json.type(request) ~= "object" then
    return {
      code = "bad_request",
      message = "the request is not a JSON object: " .. (problem or "wrong type"),
    }
  elseif type(request.token) ~= "string" or not execution.bridge:token_matches(request.token) then
    return { code = "unauthorized", message = "the token is not this execution's" }
  end
  local params = (request.params == nil or request.params == json.null) and {} or request.params
  if type(request.tool) ~= "string" or json.type(params) ~= "object" then
    return { code = "bad_request", message = "a request needs 'tool' as a string and 'params' as an object" }
  end
  call.tool_id, call.params = json.repair(request.tool:sub(1, LONGEST_TEXT)), params
  call.reason = type(request.reason) == "string" and json.repair(request.reason:sub(1, LONGEST_TEXT)) or nil
end

---@type pipeline.Step
local function resolve(execution, call)
  call.tool = execution.inventory.tools[call.tool_id]
  if not call.tool then
    local hint = suggest.hint(call.tool_id, execution.inventory.configured)
    return { code = "unknown_tool", message = "there is no tool '" .. call.tool_id .. "'; " .. hint }
  end
end

---@type pipeline.Step
local function check_signature(_, call)
  local denial
  call.bound, denial = signature.bind(call.tool, call.params)
  return denial
end

---@type pipeline.Step
local function check_allowlist(execution, call)
  return execution.app.policy:denial(
    "allowlist",
    execution.inventory.configured,
    execution.disabled,
    call.tool_id
  )
end

---@type pipeline.Step
local function check_grants(execution, call)
  if #call.tool.grants == 0 then
    return nil
  end
  return execution.app.policy:denial("grants", {
    tool_id = call.tool_id,
    needed = call.tool.grants,
    identity = execution.identity,
    consent_url = execution.app.descriptor.consent_url,
  })
end

--- No tool runs without a record of it.
---@type pipeline.Step
local function record_beginning(execution, call)
  local written, message = execution.journal:record({
    event = "begin",
    call_id = call.id,
    tool_id = call.tool_id,
    reason = call.reason,
    params = call.params,
    cost = call.tool.cost,
  })
  if not written then
    return { code = "budget_exceeded", message = "the call cannot be recorded: " .. message }
  end
end

local STEPS = { resolve, check_signature, check_allowlist, check_grants, record_beginning }

--- Fills in `call` as far as it gets. Without a denial, its tool may run.
---@param execution supervisor.Execution
---@param call supervisor.Call
---@param text string? nil if the request was too large to read
---@return policy.Denial?
function M.admit(execution, call, text)
  local denial = read_request(execution, call, text)
  for _, step in ipairs(STEPS) do
    denial = denial or step(execution, call)
  end
  return denial
end

return M
