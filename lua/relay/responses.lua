--- The JSON text of `{ok, ret, error}`, which is what a named service's caller gets by either path.
local json = require("base.json")
local operations = require("relay.operations")

local M = {}

--- With the envelope, a value must still pass for a tool's result.
local MAX_VALUE_BYTES, MAX_DEPTH = 16 * 1024 * 1024 - 64, 60
local MAX_DETAILS_BYTES, MAX_MESSAGE_BYTES, MAX_CODE_BYTES = 1024 * 1024, 8 * 1024, 100
local FAILURE = '{"ok":false,"ret":null,"error":{"code":%s,"message":%s,"details":%s}}'

---@param code string
---@param message string
---@param details any
---@param scrub (fun(text: string): string)?
---@return string
function M.failure(code, message, details, scrub)
  local function quote(text, longest)
    return json.encode(json.repair((scrub and scrub(text) or text):sub(1, longest)))
  end
  local options = { bytes = true, filter = scrub, max_bytes = MAX_DETAILS_BYTES, max_depth = MAX_DEPTH }
  local details_json = json.type(details) == "object" and json.encode(details, options) or "{}"
  return FAILURE:format(quote(code, MAX_CODE_BYTES), quote(message, MAX_MESSAGE_BYTES), details_json)
end

---@param request services.Request
---@param value any
---@param scrub (fun(text: string): string)?
---@return string
function M.success(request, value, scrub)
  local options = { bytes = true, filter = scrub, max_bytes = MAX_VALUE_BYTES, max_depth = MAX_DEPTH }
  local text, message, code = json.encode(value, options)
  if text then
    return '{"ok":true,"ret":' .. text .. ',"error":null}'
  elseif code == "too_large" then
    return M.failure("result_too_large", operations.label(request) .. " ran, but returned more than 16 MiB")
  end
  message = operations.label(request) .. " ran, but returned a value that is not JSON: " .. message
  return M.failure("tool_error", message, nil, scrub)
end

--- For a call that may have begun and has no answer. Only a side effect is left in doubt by that.
---@param request services.Request
---@param code string for an operation without side effects
---@param what string the rest of a sentence that starts with the operation
---@return string
function M.unfinished(request, code, what)
  local message = operations.label(request) .. " " .. what
  if operations.HAS_EFFECT[request.operation] then
    return M.failure("outcome_unknown", message .. "; it may have taken effect, and will not be run again")
  end
  return M.failure(code, message)
end

---@param call services.Call
---@return string
function M.timed_out(call)
  return M.unfinished(call.request, "tool_timeout", ("did not finish in %.14g s"):format(call.timeout_s))
end

---@param request services.Request
---@return string
function M.never_started(request)
  return M.failure("provider_unavailable", "no worker took " .. operations.label(request) .. " in time")
end

--- The error's code, without decoding a large success.
---@param response string
---@return string?
function M.code_of(response)
  return response:match('^{"ok":false,"ret":null,"error":{"code":"([^"]*)"')
end

return M
