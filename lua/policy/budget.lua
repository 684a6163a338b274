--- Whether one more call fits within the agent's budget.
local M = {}

---@class policy.Spent
---@field calls integer
---@field cost number

---@class policy.BudgetQuestion
---@field tool_id string
---@field cost number of this call
---@field budget app.Budget
---@field identity scope.Identity
---@field execution policy.Spent before this call
---@field today policy.Spent? by this user, if the budget has `per_user_daily`

--- Three calls of 0.1 must fit in 0.3.
local ROUNDING = 1e-9

local SCOPES = { execution = "this execution's", per_user_daily = "this user's daily" }

---@param question policy.BudgetQuestion
---@param scope string
---@param key string
---@param limit number
---@param spent number
---@return policy.Denial
local function exceeded(question, scope, key, limit, spent)
  local message = "%s would exceed %s budget: %s is %.14g, and %.14g is spent"
  return {
    code = "budget_exceeded",
    message = message:format(question.tool_id, SCOPES[scope], key, limit, spent),
    rule = (scope == "execution" and "budget." or "budget.per_user_daily.") .. key,
    details = { scope = scope, limit = key, value = limit, spent = spent },
  }
end

---@param question policy.BudgetQuestion
---@param scope string
---@param budget app.Budget
---@param spent policy.Spent
---@return policy.Denial?
local function check_scope(question, scope, budget, spent)
  if budget.max_calls and spent.calls >= budget.max_calls then
    return exceeded(question, scope, "max_calls", budget.max_calls, spent.calls)
  elseif
    budget.max_cost
    and question.cost > 0
    and spent.cost + question.cost > budget.max_cost + ROUNDING
  then
    return exceeded(question, scope, "max_cost", budget.max_cost, spent.cost)
  end
end

---@param question policy.BudgetQuestion
---@return true? ok, policy.Denial? denial
function M.check(question)
  local daily = question.budget.per_user_daily
  local denial = check_scope(question, "execution", question.budget, question.execution)
    or daily and check_scope(question, "per_user_daily", daily, question.today)
  return not denial or nil, denial
end

return M
