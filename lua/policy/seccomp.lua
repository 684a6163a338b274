--- Turns a file in seccomp/, and what it extends, into one rule for each call and test.
local check = require("policy.check")

local M = {}

--- Without a test, the calls are refused outright.
---@class policy.Refusal
---@field calls string[]
---@field error string? an errno's name; default "EPERM"
---@field argument integer? which one the test looks at, from 0
---@field equals integer[]?
---@field above integer?
---@field has_bits integer?

---@class policy.SeccompFile
---@field extends string? default "default"
---@field allow string[]? calls to take out of the extended rules
---@field refuse policy.Refusal[]?
---@field newest_call integer? calls with a higher number answer ENOSYS

--- A file in seccomp/workers. Only the build reads these.
---@class policy.AllowList
---@field allow policy.Refusal[] without `error`
---@field refuse policy.Refusal[]?
---@field newest_call integer?

---@class policy.Filter
---@field rules native.FilterRule[]
---@field newest_call integer

local whole = check.where("a whole number", function(value)
  return type(value) == "number" and value >= 0 and value % 1 == 0 and value < 2 ^ 32
end)

local refusal_fields = check.record({
  calls = check.list(check.text),
  error = check.text,
  argument = whole,
  equals = check.list(whole),
  above = whole,
  has_bits = whole,
}, { "calls" })

local refusal = check.and_then(refusal_fields, function(checked, name)
  local tests = (checked.equals and 1 or 0) + (checked.above and 1 or 0) + (checked.has_bits and 1 or 0)
  if tests ~= (checked.argument and 1 or 0) then
    error(name .. " needs both 'argument' and one of 'equals', 'above' and 'has_bits', or neither", 0)
  end
  return checked
end)

local RULES = check.record({
  extends = check.text,
  allow = check.list(check.text),
  refuse = check.list(refusal),
  newest_call = whole,
})

---@param rules native.FilterRule[]
---@param refused policy.Refusal
local function add_rules(rules, refused)
  local test = refused.equals and "equals" or refused.above and "above" or refused.has_bits and "has_bits"
  for _, call in ipairs(refused.calls) do
    for _, value in ipairs(refused.equals or { refused.above or refused.has_bits or 0 }) do
      rules[#rules + 1] = {
        call = call,
        error = refused.error or "EPERM",
        test = test or "always",
        argument = refused.argument,
        value = value,
      }
    end
  end
end

---@param refusals policy.Refusal[]
---@return native.FilterRule[]
function M.expand(refusals)
  local rules = {}
  for _, refused in ipairs(refusals) do
    add_rules(rules, refused)
  end
  return rules
end

---@param rules native.FilterRule[]
---@param call string
---@return boolean removed
local function remove_rules(rules, call)
  local count = #rules
  for index = count, 1, -1 do
    if rules[index].call == call then
      table.remove(rules, index)
    end
  end
  return #rules < count
end

---@param rules native.FilterRule[]
---@param call string
---@return string
local function advice_on_allowing(rules, call)
  local refused = {}
  for _, rule in ipairs(rules) do
    refused[rule.call] = true
  end
  local closest = require("policy.suggest").closest(call, refused)
  return closest and "did you mean '" .. closest .. "'?" or "remove it"
end

--- Raises a message that names the file at fault.
---@param source policy.Source
---@return policy.Filter
function M.resolve(source)
  local layer = check.file(RULES, source.value, source.file, source)
  local parent = source.parent(layer.extends)
  local filter = parent and M.resolve(parent) or { rules = {}, newest_call = 0 }
  for index, call in ipairs(layer.allow or {}) do
    if not remove_rules(filter.rules, call) then
      local line = source.line_of and ":" .. source.line_of("allow[" .. index .. "]", call) or ""
      local message = "%s%s: allow names '%s', which the extended rules do not refuse; %s"
      local complain = source.report or error
      complain(message:format(source.file, line, call, advice_on_allowing(filter.rules, call)), 0)
    end
  end
  for _, refused in ipairs(layer.refuse or {}) do
    add_rules(filter.rules, refused)
  end
  filter.newest_call = layer.newest_call or filter.newest_call
  return filter
end

return M
