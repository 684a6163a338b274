--- What the hosting and the snapshot store both need of S3.
local percent = require("base.percent")
local task = require("base.task")

local M = {}

local DEFAULT_REGION = "us-east-1"
local ATTEMPTS, RETRY_S = 3, 0.25
local MAX_ERROR_BYTES = 64 * 1024

---@param settings app.S3
---@return string
function M.region(settings)
  return settings.region or DEFAULT_REGION
end

--- Escaped as the signature's canonical form has it, which older libcurl takes on trust.
---@param settings app.S3
---@param key string
---@return string
function M.path(settings, key)
  return percent.encode("/" .. settings.bucket .. "/" .. (settings.prefix or "") .. key, "~/")
end

--- A message never quotes the URL, and of the answer only its code: the rest can hold credentials.
---@param request table
---@param on_cancel function?
---@return true? done, string? message, integer? status
function M.send(request, on_cancel)
  request.max_bytes = request.max_bytes or not request.download and MAX_ERROR_BYTES or nil
  local response, problem = require("base.http_client").request(request, on_cancel)
  if not response then
    return nil, "S3: " .. problem
  elseif response.status >= 300 then
    local code = response.body:match("<Code>(%a+)</Code>")
    return nil, "S3 answered " .. response.status .. (code and " " .. code or ""), response.status
  end
  return true
end

--- Tries again after a fault that may pass.
---@generic T
---@param attempt fun(): T?, string?, integer? what it got, or nil and what `send` says
---@return T? value, string? message, integer? status
function M.insist(attempt)
  local value, message, status = attempt()
  for failures = 1, ATTEMPTS - 1 do
    if value or status and status < 500 then
      break
    end
    task.sleep(RETRY_S * failures)
    value, message, status = attempt()
  end
  return value, message, status
end

return M
