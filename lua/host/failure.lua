--- Why Airlock could not run a program. Raised where it is found, and turned into a result at the top.
local M = {}

---@alias failure.Reason
---| "usage" the command line is wrong
---| "bad_input" a program, input, context or declared name is unusable
---| "bad_app" the descriptor, a secret or a tool module is unusable
---| "bad_profile" a profile or policy is unusable, or refuses the request
---| "unavailable" this machine or this version cannot do what was asked
---| "command_not_runnable"
---| "sandbox_failed"
---| "supervisor_failed"
---| "evidence_failed"
---| "store_failed"
---| "interrupted" the host died while the program ran
---| "engine_unreachable" Docker, or a cluster
---| "engine_denied"
---| "engine_failed"
---| "image_missing"
---| "job_missing"
---| "no_node"
---| "node_lost"
---| "container_lost"
---| "worker_failed"
---| "repeated" a worker was started a second time
---| "upload_failed"
---| "download_failed"
---| "snapshot_failed"
---| "snapshot_damaged"
---| "internal_error"

---@class failure.Failure
---@field reason failure.Reason
---@field message string
---@field may_have_effects boolean? that a far end could not report
---@field refusal policy.Denial? the rule that refused, if one did

---@param reason failure.Reason
---@param message string
function M.raise(reason, message)
  error({ reason = reason, message = message })
end

--- Like `assert`, for a function that returns nil and a message.
---@generic T
---@param reason failure.Reason
---@param value T?
---@param message any
---@param refusal any kept if it is a `policy.Denial`
---@return T
function M.check(reason, value, message, refusal)
  if value == nil then
    error({ reason = reason, message = message, refusal = type(refusal) == "table" and refusal or nil })
  end
  return value
end

---@param problem any
---@return failure.Failure
local function as_failure(problem)
  if type(problem) == "table" and problem.reason then
    return problem
  end
  return { reason = "internal_error", message = debug.traceback(tostring(problem), 2) }
end

--- Returns the function's first result, or nil and what it raised.
---@param body function
---@param ... any
---@return any value, failure.Failure? failure
function M.catch(body, ...)
  local ok, value = xpcall(body, as_failure, ...)
  if ok then
    return value
  end
  return nil, value
end

return M
