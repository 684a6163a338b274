--- An app's policy, asked from outside the confined state that it runs in. A policy that fails, denies.
local buffer = require("string.buffer")
local confined = require("native.confined")

local M = {}

local MAX_BYTES = 64 * 1024 * 1024
local MAX_SECONDS = 1

---@class script.PlanQuestion
---@field profile string
---@field profile_place string where the name was written, as "file:line: ", or ""
---@field request policy.Request
---@field descriptor_limits policy.Limits
---@field call_limits policy.Limits
---@field caller_environment table<string, string>
---@field passthrough policy.Passthrough?

---@class script.Decision
---@field profile policy.Profile
---@field limits policy.Limits
---@field environment table<string, string>
---@field filter policy.Filter
---@field passthrough policy.Passthrough? what a session asked for, or the profile chose

---@class script.Policy
---@field overrides table<string, true> the modules that the app replaces
---@field private state native.Confined
local Policy = {}
Policy.__index = Policy

---@package
---@param ... any an operation of `script.policy_state`, and its arguments
---@return any value, string? message
function Policy:perform(...)
  local request = buffer.encode({ n = select("#", ...), ... })
  local answer, message = self.state:call(request, MAX_BYTES, MAX_SECONDS)
  if not answer then
    return nil, message
  end
  return buffer.decode(answer)
end

---@param question script.PlanQuestion
---@return script.Decision? decision, string? message
function Policy:plan(question)
  return self:perform("plan", question)
end

--- Calls a function of a policy module with plain data, and returns its first result, which must not be nil.
---@param module string
---@param name string
---@param ... any
---@return any value, string? message
function Policy:ask(module, name, ...)
  local value, message = self:perform("call", module, name, ...)
  if value == nil then
    return nil, ("policy/%s.lua failed: %s"):format(module, message or name .. " returned nothing")
  end
  return value
end

--- Calls a policy module's `check`. Only `true` allows.
---@param module string
---@param ... any
---@return policy.Denial? denial
function Policy:denial(module, ...)
  local answer, message = self:perform("check", module, ...)
  if answer and answer.ok == true then
    return nil
  end
  local denial, file = answer and answer.denial, "policy/" .. module .. ".lua"
  if type(denial) == "table" and type(denial.code) == "string" and type(denial.message) == "string" then
    denial.rule = type(denial.rule) == "string" and denial.rule or file
    return denial
  end
  message = message or "it returned neither true nor nil, { code = ..., message = ... }"
  return { code = "policy_error", message = file .. " failed: " .. message, rule = file }
end

---@param sources table<string, string>
---@return script.Policy? policy, string? message
function M.load(sources)
  local policy = setmetatable({ state = confined.open("host.script.policy_state"), overrides = {} }, Policy)
  for path in pairs(sources) do
    policy.overrides[path:match("^policy/(.*)%.lua$") or ""] = true
  end
  local loaded, message = policy:perform("load", sources)
  return loaded and policy, message
end

return M
