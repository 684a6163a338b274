--- How a rule is named to people. `rule` is the setting that decided, and `rule_at` its "file:line".
local M = {}

---@param ruled {rule: string?, rule_at: string?}
---@return string
function M.name(ruled)
  return (ruled.rule or "") .. (ruled.rule_at and " at " .. ruled.rule_at or "")
end

---@param denial policy.Denial
---@return string
function M.sentence(denial)
  return denial.rule and denial.message .. " (" .. M.name(denial) .. ")" or denial.message
end

return M
