--- Which tools an agent may call.
local M = {}

---@class policy.Denial
---@field code string
---@field message string
---@field details table?
---@field rule string? the setting or file that decided
---@field rule_at string? where that is written, as "file:line"; Airlock adds it
---@field policy_file string? the override that gave the denial; Airlock adds it

--- The descriptor sets the list. A user can only narrow it, by a tool's id or by a whole alias.
---@param configured table<string, true>
---@param disabled table<string, true>
---@param tool_id string
---@return true? ok, policy.Denial? denial
function M.check(configured, disabled, tool_id)
  if not configured[tool_id] then
    local message = tool_id .. " is not among this agent's tools; 'allowed' in app.yaml changes that"
    return nil, { code = "tool_not_allowed", message = message, rule = "allowed" }
  elseif disabled[tool_id] or disabled[tool_id:match("^[^.]*")] then
    local message = tool_id .. " is turned off for this user; 'disabled_tools' in the context changes that"
    return nil, { code = "tool_disabled_by_user", message = message, rule = "disabled_tools" }
  end
  return true
end

return M
