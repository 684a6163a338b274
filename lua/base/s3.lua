--- What the hosting and the snapshot store both need of S3.
local crypto = require("native.crypto")
local percent = require("base.percent")
local task = require("base.task")

local M = {}

local DEFAULT_REGION = "us-east-1"
local ATTEMPTS, RETRY_S = 3, 0.25
local MAX_ERROR_BYTES = 64 * 1024
local MAX_LIFETIME_S = 7 * 24 * 60 * 60
local ALGORITHM = "AWS4-HMAC-SHA256"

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
function M.retry(attempt)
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

---@param hex string
---@return string
local function from_hex(hex)
  return (hex:gsub("..", function(digits)
    return string.char(tonumber(digits, 16))
  end))
end

--- A URL that allows one method on one object for a while (Signature Version 4). libcurl signs only headers.
---@param settings app.S3 with the keys' values in place of their names
---@param method string
---@param key string
---@param now_s integer
---@param lifetime_s number
---@return string
function M.presign(settings, method, key, now_s, lifetime_s)
  local scheme, host, base = settings.endpoint:match("^(%a+)://([^/]+)(.-)/*$")
  host = host:gsub(scheme == "https" and ":443$" or ":80$", "")
  local path = base .. M.path(settings, key)
  local moment = os.date("!%Y%m%dT%H%M%SZ", now_s) --[[@as string]]
  local scope = { moment:sub(1, 8), M.region(settings), "s3", "aws4_request" }
  local query = table.concat({
    "X-Amz-Algorithm=" .. ALGORITHM,
    "X-Amz-Credential=" .. percent.encode(settings.access_key .. "/" .. table.concat(scope, "/")),
    "X-Amz-Date=" .. moment,
    ("X-Amz-Expires=%d"):format(math.min(lifetime_s, MAX_LIFETIME_S)),
    "X-Amz-SignedHeaders=host",
  }, "&")
  local request = table.concat({ method, path, query, "host:" .. host, "", "host", "UNSIGNED-PAYLOAD" }, "\n")
  local signing_key = "AWS4" .. settings.secret_key
  for _, part in ipairs(scope) do
    signing_key = from_hex(crypto.hmac_sha256(signing_key, part))
  end
  local statement =
    table.concat({ ALGORITHM, moment, table.concat(scope, "/"), crypto.sha256(request) }, "\n")
  return ("%s://%s%s?%s&X-Amz-Signature=%s"):format(
    scheme,
    host,
    path,
    query,
    crypto.hmac_sha256(signing_key, statement)
  )
end

return M
