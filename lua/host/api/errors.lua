--- Refusals. A handler raises one, and the client gets its status and `{code, message}`.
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

---@param value any
---@return boolean
function M.is(value)
  return getmetatable(value) == Error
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
