--- How anything that a handler raises reaches the client.
local descriptors = require("host.descriptors")
local errors = require("host.errors")
local log = require("host.log")

local M = {}

--- Runs where the error was raised, so that the log gets its traceback and the client does not.
---@param problem any
---@return api.Error
function M.from(problem)
  local message = errors.message_of(problem)
  if errors.is(problem) and problem.status ~= 500 then
    return problem
  elseif descriptors.is_shortage(message) then
    return descriptors.refusal()
  elseif errors.is(problem) then
    return problem
  elseif message:lower():find("no space left on device") or message:find("disk is full") then
    log.error("disk_full", { message = message })
    return errors.new(503, "SERVICE_UNAVAILABLE", "the server's disk is full")
  elseif type(problem) == "table" and problem.reason == "supervisor_failed" then
    return errors.new(503, "SERVICE_UNAVAILABLE", message)
  end
  log.error("handler_failed", { message = message, traceback = debug.traceback("", 2) })
  local is_explained = type(problem) == "table" and problem.reason and problem.reason ~= "internal_error"
  return errors.new(500, "RUNTIME_ERROR", is_explained and message or "internal error; see the server's log")
end

---@param refusal api.Error
---@return table
function M.body(refusal)
  local body = {}
  for key, value in pairs(refusal.extra or {}) do
    body[key] = value
  end
  body.code, body.message = refusal.code, refusal.message
  return body
end

return M
