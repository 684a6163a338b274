--- Which operations of which named services an agent may call.
local M = {}

---@alias policy.Namespaces table<string, {allowed: string[]?}>

---@class policy.ServiceQuestion
---@field namespace string
---@field operation string
---@field action string? for object.action
---@field configured policy.Namespaces the descriptor's
---@field selected policy.Namespaces? the context's `client_policy.namespaces`
---@field disabled_tools string[] the context's, in which NAMESPACE:OPERATION and NAMESPACE:* count here
---@field identity scope.Identity

---@param list string[]?
---@param names table<string, true>
---@return boolean
local function has_any(list, names)
  for _, item in ipairs(list or {}) do
    if names[item] then
      return true
    end
  end
  return false
end

--- The descriptor sets the list, and the context can only narrow it. `object.action` covers every action.
---@param question policy.ServiceQuestion
---@return true? ok, policy.Denial? denial
function M.check(question)
  local namespace, operation = question.namespace, question.operation
  local specific = question.action and operation .. "." .. question.action or operation
  local prefix, names = namespace .. ":", { [operation] = true, [specific] = true }

  local function lists(namespaces)
    return has_any((namespaces[namespace] or {}).allowed, names)
  end
  local function refuse(code, rule, why)
    return nil, { code = code, message = prefix .. specific .. why, rule = rule }
  end

  local turned_off = { [prefix .. "*"] = true, [prefix .. operation] = true, [prefix .. specific] = true }
  if not lists(question.configured) then
    return refuse("tool_not_allowed", "namespaces", " is not among this agent's 'namespaces' in app.yaml")
  elseif question.selected and not lists(question.selected) then
    return refuse("tool_disabled_by_user", "client_policy", " is left out by the context's 'client_policy'")
  elseif has_any(question.disabled_tools, turned_off) then
    return refuse(
      "tool_disabled_by_user",
      "disabled_tools",
      " is turned off by the context's 'disabled_tools'"
    )
  end
  return true
end

return M
