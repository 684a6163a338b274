--- Refusals. Whatever serves a request raises one, and the client gets its status and `{code, message}`.
local M = {}

---@class api.Error
---@field status integer
---@field code string
---@field message string
---@field extra table? further members of the body
---@field headers table<string, string>?
local Error = {}

function Error:__tostring()
  return self.code .. ": " .. self.message
end

---@param status integer
---@param code string
---@param message string
---@param extra table?
---@return api.Error
function M.new(status, code, message, extra)
  return setmetatable({ status = status, code = code, message = message, extra = extra }, Error)
end

---@param status integer
---@param code string
---@param message string
---@param extra table?
function M.raise(status, code, message, extra)
  error(M.new(status, code, message, extra))
end

---@param message string
function M.invalid(message)
  M.raise(400, "INVALID_REQUEST_BODY", message)
end

---@param message string
function M.unavailable(message)
  M.raise(503, "SERVICE_UNAVAILABLE", message)
end

--- Calls `body`. A failure that says that its input was bad becomes a 400.
---@param body function
---@param ... any
---@return any
function M.blaming_the_client(body, ...)
  local ok, value = pcall(body, ...)
  if not ok and type(value) == "table" and value.reason == "bad_input" then
    M.invalid(value.message)
  elseif not ok then
    error(value, 0)
  end
  return value
end

--- The text of anything that was raised: a refusal, a failure or a string.
---@param problem any
---@return string
function M.message_of(problem)
  return tostring(type(problem) == "table" and problem.message or problem)
end

---@param value any
---@return boolean
function M.is(value)
  return getmetatable(value) == Error
end

return M
