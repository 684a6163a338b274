local budget = require("policy.budget")

local NOTHING = { calls = 0, cost = 0 }

local function ask(limits, cost, execution, today)
  local question = { tool_id = "a.b", cost = cost, budget = limits, execution = execution, today = today }
  local ok, denial = budget.check(question)
  assert.equal(denial == nil, ok == true)
  return ok or denial.code .. " by " .. denial.rule
end

describe("a budget", function()
  it("allows anything when it is empty", function()
    assert.is_true(ask({}, 1e6, { calls = 1e6, cost = 1e6 }))
  end)

  it("allows the last call and not the next", function()
    assert.is_true(ask({ max_calls = 2 }, 0, { calls = 1, cost = 0 }))
    assert.equal("budget_exceeded by budget.max_calls", ask({ max_calls = 2 }, 0, { calls = 2, cost = 0 }))
    assert.equal("budget_exceeded by budget.max_calls", ask({ max_calls = 0 }, 0, NOTHING))
  end)

  it("counts the cost of the call that is asking, and forgives rounding", function()
    assert.is_true(ask({ max_cost = 0.3 }, 0.1, { calls = 2, cost = 0.1 + 0.1 }))
    assert.equal(
      "budget_exceeded by budget.max_cost",
      ask({ max_cost = 0.3 }, 0.11, { calls = 2, cost = 0.2 })
    )
  end)

  it("allows a free call when the money is gone", function()
    assert.is_true(ask({ max_cost = 1 }, 0, { calls = 1, cost = 2 }))
  end)

  it("holds the user to the day's spending too", function()
    local limits = { max_cost = 10, per_user_daily = { max_cost = 3 } }
    assert.is_true(ask(limits, 1, NOTHING, { calls = 2, cost = 2 }))
    local refusal = ask(limits, 1, NOTHING, { calls = 3, cost = 3 })
    assert.equal("budget_exceeded by budget.per_user_daily.max_cost", refusal)
  end)
end)
