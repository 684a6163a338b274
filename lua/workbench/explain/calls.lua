--- Whether the filter lets a system call through.
local errors = require("base.errors")
local native = require("native.filter")
local suggest = require("policy.suggest")

local M = {}

local HIGHEST_NUMBER = 1024
local TEST_WORDS = { equals = "is %d", above = "is above %d", has_bits = "has the bits 0x%x" }

--- For a name that libseccomp does not know.
---@param call string
---@return string
function M.hint(call)
  local names = {}
  for number = 0, HIGHEST_NUMBER do
    names[#names + 1] = native.name_of(number)
  end
  local closest = suggest.closest(call, names)
  return closest and "did you mean '" .. closest .. "'?" or "`man 2 syscalls` lists them"
end

--- As src/sandbox/filter.c compiles it.
---@param rule native.FilterRule
---@param value number
---@return boolean
local function matches(rule, value)
  if rule.test == "above" then
    return value > rule.value
  elseif rule.test == "equals" then
    return value % 2 ^ 32 == rule.value
  end
  return bit.band(value % 2 ^ 32, rule.value) == bit.tobit(rule.value)
end

---@param rule native.FilterRule
---@return string
local function condition(rule)
  return ("argument %d " .. TEST_WORDS[rule.test]):format(rule.argument, rule.value)
end

---@param subject explain.Subject
---@param index integer
---@param rule native.FilterRule
---@return explain.Answer
local function refusal(subject, index, rule)
  local place = subject.decision.places["filter.rules[" .. index .. "]"]
  local reason = "it fails with "
    .. rule.error
    .. (rule.test == "always" and "" or " when " .. condition(rule))
  if index > #subject.decision.filter.rules then
    local why = rule.error == "EOPNOTSUPP" and "no single call can fill the disk of the session's changes"
      or "no set-id file can be left on the host"
    reason = reason .. ", so that " .. why
    return { allowed = false, reason = reason, rule = "workspace" }
  end
  local fix = place and not place:find("^shipped:") and "take it out of that rule"
    or ('put allow = { "%s" } in an app\'s seccomp/%s.lua'):format(
      rule.call,
      subject.decision.profile.seccomp
    )
  fix = rule.test ~= "always" and fix:find("^put") and fix .. ", which lifts every rule for the call" or fix
  return { allowed = false, reason = reason, rule = "refuse", rule_at = place, fix = fix }
end

---@param subject explain.Subject
---@param call string
---@param arguments number[] those that are known, from the first
---@return explain.Answer
function M.answer(subject, call, arguments)
  local number, decision = native.number_of(call), subject.decision
  errors.check(
    "bad_input",
    number,
    not number and "there is no system call '" .. call .. "'; " .. M.hint(call)
  )
  if number < 0 then
    return { allowed = false, reason = "this machine's architecture does not have it", rule = "architecture" }
  elseif number > decision.filter.newest_call then
    local reason = "it fails with ENOSYS, since its number, " .. number .. ", is newer than the rules"
    return {
      allowed = false,
      reason = reason,
      rule = "newest_call",
      rule_at = decision.places["filter.newest_call"],
    }
  end
  local matched, exceptions = nil, {}
  for index, rule in ipairs(subject:filter_rules()) do
    local value = rule.call == call and rule.argument and arguments[rule.argument + 1]
    if rule.call == call and rule.test == "always" then
      return refusal(subject, index, rule)
    elseif value then
      matched = matched or matches(rule, value) and refusal(subject, index, rule)
    elseif rule.call == call then
      local refused, last = refusal(subject, index, rule), exceptions[#exceptions]
      if rule.test == "equals" and last and last.rule_at == refused.rule_at then
        last.message = last.message .. ", " .. rule.value
      else
        table.insert(exceptions, { rule = refused.rule, rule_at = refused.rule_at, message = refused.reason })
      end
    end
  end
  local allowed_at = decision.places["filter.allow." .. call]
  return matched
    or {
      allowed = true,
      reason = exceptions[1]
          and "only some arguments are refused; give them after the name to ask about those"
        or allowed_at and "it is taken out of the rules that are extended"
        or "no rule refuses it",
      rule = allowed_at and "allow" or "seccomp",
      rule_at = allowed_at or decision.places.seccomp,
      checks = exceptions[1] and exceptions or nil,
    }
end

return M
