--- Hosting in an S3 bucket, addressed by path. libcurl signs the requests.
local crypto = require("native.crypto")
local fd = require("native.fd")
local s3 = require("base.s3")
local uv = require("luv")

local M = {}

---@class hosting.S3: execution.Hosting
---@field package settings app.S3
---@field package secrets table<string, string>
---@field package scratch native.Fd
local S3 = {}
S3.__index = S3

---@private
---@param request table
---@param key string
---@param on_cancel function?
---@return true? done, string? message, integer? status
function S3:send(request, key, on_cancel)
  local settings = self.settings
  request.url = settings.endpoint:gsub("/+$", "") .. s3.path(settings, key)
  request.aws_scope = "aws:amz:" .. s3.region(settings) .. ":s3"
  request.aws_access_key, request.aws_secret_key =
    self.secrets[settings.access_key], self.secrets[settings.secret_key]
  return s3.send(request, on_cancel)
end

---@param key string
---@param file native.Fd
---@param artifact execution.Artifact
---@return boolean? stored, string? message
function S3:put(key, file, artifact)
  local headers = { "Content-Type: " .. artifact.mime, "x-amz-content-sha256: " .. artifact.sha256 }
  local stored, message = s3.retry(function()
    return self:send({ method = "PUT", headers = headers, upload = file }, key)
  end)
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
---@param store scope.Store
---@return execution.Hosting
function M.open(app, store)
  return setmetatable(
    { settings = app.descriptor.hosting.s3, secrets = app.secrets, scratch = store.records },
    S3
  )
end

return M
