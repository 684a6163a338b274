--- Hosting in an S3 bucket, addressed by path. libcurl signs the requests.
local crypto = require("native.crypto")
local fd = require("native.fd")
local percent = require("host.percent")
local task = require("host.task")
local uv = require("luv")

local M = {}

local DEFAULT_REGION = "us-east-1"
local PUT_ATTEMPTS, RETRY_S = 3, 0.25
local MAX_ERROR_BYTES = 64 * 1024

---@class hosting.S3: execution.Hosting
---@field package settings app.S3
---@field package secrets table<string, string>
---@field package scratch native.Fd
local S3 = {}
S3.__index = S3

--- The key is escaped as the signature's canonical form has it, which older libcurl takes on trust.
---@private
---@param request table
---@param key string
---@param on_cancel function?
---@return boolean? done, string? message, boolean? may_pass
function S3:send(request, key, on_cancel)
  local settings = self.settings
  local path = percent.encode(settings.bucket .. "/" .. (settings.prefix or "") .. key, "~/")
  request.url = settings.endpoint:gsub("/+$", "") .. "/" .. path
  request.aws_scope = "aws:amz:" .. (settings.region or DEFAULT_REGION) .. ":s3"
  request.aws_access_key, request.aws_secret_key =
    self.secrets[settings.access_key], self.secrets[settings.secret_key]
  local response, message = require("host.http_client").request(request, on_cancel)
  if not response then
    return nil, "S3: " .. message, true
  elseif response.status ~= 200 then
    -- Only the code: the rest of an error can quote the credentials.
    local code = response.body:match("<Code>(%a+)</Code>")
    return nil, "S3 answered " .. response.status .. (code and " " .. code or ""), response.status >= 500
  end
  return true
end

---@param key string
---@param file native.Fd
---@param artifact execution.Artifact
---@return boolean? stored, string? message
function S3:put(key, file, artifact)
  local headers = { "Content-Type: " .. artifact.mime, "x-amz-content-sha256: " .. artifact.sha256 }
  local stored, message, may_pass
  for attempt = 1, PUT_ATTEMPTS do
    local request = { method = "PUT", headers = headers, upload = file, max_bytes = MAX_ERROR_BYTES }
    stored, message, may_pass = self:send(request, key)
    if not may_pass or attempt == PUT_ATTEMPTS then
      break
    end
    task.sleep(RETRY_S * attempt)
  end
  return stored, message
end

---@param key string
---@param max_bytes number?
---@param on_cancel function
---@return native.Fd? file, string? message
function S3:open(key, max_bytes, on_cancel)
  local number, path = uv.fs_mkstemp(self.scratch:path() .. "/pull-XXXXXX")
  if not number then
    return nil, path
  end
  local download = fd.adopt(number)
  uv.fs_unlink(path --[[@as string]])
  local headers = { "x-amz-content-sha256: " .. crypto.sha256("") }
  local fetched, message = self:send(
    { method = "GET", headers = headers, download = download, max_bytes = max_bytes },
    key,
    on_cancel
  )
  -- Opened again, to be read from its beginning.
  local reader = fetched and uv.fs_open(download:path(), "r", 0)
  download:close()
  return reader and fd.adopt(reader) or nil, message
end

---@param app app.App
---@param store execution.Store
---@return execution.Hosting
function M.open(app, store)
  return setmetatable(
    { settings = app.descriptor.hosting.s3, secrets = app.secrets, scratch = store.records },
    S3
  )
end

return M
