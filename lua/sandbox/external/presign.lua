--- URLs that allow one method on one S3 object for a while (Signature Version 4). libcurl signs only headers.
local crypto = require("native.crypto")
local percent = require("base.percent")
local s3 = require("sandbox.s3")

local M = {}

local LONGEST_LIFETIME_S = 7 * 24 * 60 * 60
local ALGORITHM = "AWS4-HMAC-SHA256"

---@param hex string
---@return string
local function from_hex(hex)
  return (hex:gsub("..", function(digits)
    return string.char(tonumber(digits, 16))
  end))
end

---@param settings app.S3 with the keys' values in place of their names
---@param method string
---@param key string
---@param now_s integer
---@param lifetime_s number
---@return string
function M.url(settings, method, key, now_s, lifetime_s)
  local scheme, host, base = settings.endpoint:match("^(%a+)://([^/]+)(.-)/*$")
  host = host:gsub(scheme == "https" and ":443$" or ":80$", "")
  local path = base .. s3.path(settings, key)
  local moment = os.date("!%Y%m%dT%H%M%SZ", now_s) --[[@as string]]
  local scope = { moment:sub(1, 8), s3.region(settings), "s3", "aws4_request" }
  local query = table.concat({
    "X-Amz-Algorithm=" .. ALGORITHM,
    "X-Amz-Credential=" .. percent.encode(settings.access_key .. "/" .. table.concat(scope, "/")),
    "X-Amz-Date=" .. moment,
    ("X-Amz-Expires=%d"):format(math.min(lifetime_s, LONGEST_LIFETIME_S)),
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
