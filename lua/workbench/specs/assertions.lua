--- `assert.allowed` and `assert.denied`, for the result of a call and for an answer about the sandbox.
local json = require("base.json")
local rules = require("app.confined.rules")

local M = {}

---@param result any
---@return boolean
local function went_through(result)
  if type(result) ~= "table" or result.ok == nil and result.allowed == nil then
    error("this needs the result of a call, or an answer about the sandbox", 4)
  end
  return result.ok or result.allowed or false
end

---@param result table
---@return string
local function outcome(result)
  local rule = result.rule and " (" .. rules.name(result) .. ")" or ""
  if result.question then
    return ('the answer to "%s" is %s: %s%s'):format(
      result.question,
      result.allowed and "yes" or "no",
      result.reason,
      rule
    )
  elseif result.ok then
    return "the call returned " .. tostring(json.encode(result.value, { bytes = true })):sub(1, 200)
  end
  return ("the call ended with %s: %s%s"):format(result.code, result.message, rule)
end

--- Without a code, only a rule's refusal counts. Otherwise a misspelt tool would pass as a denied one.
---@param result table
---@param wanted string?
---@return boolean
local function is_denied(result, wanted)
  if went_through(result) then
    return false
  elseif wanted then
    return result.code == wanted or result.rule == wanted
  end
  return result.rule ~= nil and result.code ~= "tool_error"
end

---@param luassert table
function M.register(luassert)
  local function add(name, holds, describe)
    luassert:register("assertion", name, function(state, arguments)
      local expected = describe(arguments[2])
      local has_held = holds(arguments[1], arguments[2])
      state.failure_message = ("Expected %s%s, but %s"):format(
        state.mod and "" or "anything but ",
        expected,
        outcome(arguments[1])
      )
      return has_held
    end)
  end
  add("allowed", went_through, function()
    return "it to be allowed"
  end)
  add("denied", is_denied, function(wanted)
    return wanted and "a denial with " .. tostring(wanted) or "a denial by a rule"
  end)
end

return M
