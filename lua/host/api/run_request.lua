--- Reads the body of a request for a run.
local errors = require("base.errors")
local json = require("base.json")
local script = require("host.session.script")
local unknown_fields = require("host.session.unknown_fields")

local M = {}

local MAX_TIMEOUT_S = 2 ^ 31
-- Linux refuses to start a program that has a longer NAME=value, so every command of the run would fail.
local MAX_VARIABLE_BYTES = 128 * 1024 - 1
local FIELDS = { code = true, cwd = true, envs = true, timeout_seconds = true, background = true }

---@class api.RunRequest: session.RunRequest
---@field timeout_s number?
---@field background boolean?

---@param value any
---@param kind json.Type
---@param name string
---@return any value nil if it is absent or null
local function optional(value, kind, name)
  if value == nil or value == json.null then
    return nil
  elseif json.type(value) ~= kind then
    errors.invalid(("%s must be a JSON %s"):format(name, kind))
  elseif kind == "string" and value:find("\0", 1, true) then
    errors.invalid(name .. " has a NUL character, which a shell cannot hold")
  end
  return value
end

---@param value any
---@return table<string, string>
local function read_envs(value)
  local envs = {}
  for name, given in pairs(optional(value, "object", "envs") or {}) do
    local label = ("envs[%q]"):format(name:sub(1, 100))
    local text = optional(given, "string", label)
    local ok, reason = script.is_settable(name)
    if text and not ok then
      errors.invalid(("%s cannot be set: %s"):format(label, reason))
    elseif text and #name + #"=" + #text > MAX_VARIABLE_BYTES then
      errors.invalid(("%s is longer than the %d bytes that Linux allows"):format(label, MAX_VARIABLE_BYTES))
    end
    envs[name] = text
  end
  return envs
end

---@param value any
---@return number?
local function read_timeout(value)
  if value == nil or value == json.null then
    return nil
  end
  local seconds = json.tonumber(value)
  if not seconds or seconds < 0 then
    errors.invalid("timeout_seconds must be a number, 0 or more")
  end
  return math.min(seconds --[[@as number]], MAX_TIMEOUT_S)
end

--- Raises a 400 that names the field.
---@param body any
---@return api.RunRequest
function M.read(body)
  body = optional(body, "object", "the body") or {}
  unknown_fields.check(body, FIELDS)
  local code, cwd = optional(body.code, "string", "code"), optional(body.cwd, "string", "cwd")
  if not code or code == "" then
    errors.invalid("code is required, and must not be empty")
  end
  return {
    code = code,
    cwd = cwd ~= "" and cwd or nil,
    envs = read_envs(body.envs),
    timeout_s = read_timeout(body.timeout_seconds),
    background = optional(body.background, "boolean", "background"),
  }
end

return M
