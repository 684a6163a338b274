--- Reads the URL of a Redis server. No message repeats the URL, which may hold a password.
local errors = require("base.errors")
local percent = require("base.percent")

local M = {}

local DEFAULT_PORT = 6379
local MAX_SOCKET_PATH_BYTES = 107

---@class redis.Address
---@field host string?
---@field port integer?
---@field path string? of a Unix socket, in place of host and port
---@field database string?
---@field username string?
---@field password string?
---@field shown string for messages

---@param text string?
---@return string?
local function unescape(text)
  return text and text ~= "" and percent.decode(text) or nil
end

---@param place string
---@return redis.Address? address, string? message
local function parse_socket(place)
  if not place:find("^/[^?#]+$") or #place > MAX_SOCKET_PATH_BYTES then
    return nil, "a socket needs an absolute path of at most 107 bytes, as in unix:///run/redis/redis.sock"
  end
  return { path = place, shown = place }
end

---@param place string
---@return redis.Address? address, string? message
local function parse_host(place)
  local host, rest = place:match("^%[([%x:.]+)%](.*)$")
  if not host then
    host, rest = place:match("^([%w._-]+)(.*)$")
  end
  local port, database = (rest or "?"):match("^:(%d+)/?(%d*)$")
  database = database or (rest or "?"):match("^/?(%d*)$")
  port = tonumber(port or DEFAULT_PORT)
  if not database or port < 1 or port > 65535 then
    return nil, "it needs the form redis://HOST[:PORT][/DATABASE]"
  end
  local shown = (host:find(":") and "[" .. host .. "]" or host) .. ":" .. port
  return { host = host, port = port, database = database ~= "" and database or nil, shown = shown }
end

local PARSERS = { redis = parse_host, unix = parse_socket }

---@param url string redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] or unix://[[USER]:PASSWORD@]/PATH
---@return redis.Address? address, string? message
function M.parse(url)
  local scheme, rest = url:match("^%s*(%a+)://(%S+)%s*$")
  scheme = scheme and scheme:lower()
  if scheme == "rediss" then
    return nil, "TLS is not supported; reach the server through a tunnel or a Unix socket"
  elseif not PARSERS[scheme] then
    return nil, "it must start with redis:// or unix:// and hold no spaces"
  end
  local credentials, place = rest:match("^([^/].*)@(.*)$")
  local username, password = (credentials or ""):match("^([^:{]*):(.+)$")
  if credentials and not password then
    return nil, "a password goes after a colon, as in redis://:{secret:NAME}@HOST"
  end
  local address, message = PARSERS[scheme](place or rest)
  if address then
    address.username, address.password = unescape(username), unescape(password)
  end
  return address, message
end

--- The address of an app's `data_bus`, with its password. The URL has been checked already.
---@param url string
---@param secrets table<string, string>
---@return redis.Address
function M.with_secret(url, secrets)
  local address = assert(M.parse(url))
  local name = address.password and address.password:match("^{secret:(.*)}$")
  if name then
    address.password = errors.check("bad_app", secrets[name], "the secret '" .. name .. "' has no value")
  end
  return address
end

return M
