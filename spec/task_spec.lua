describe("an error at the top of a task", function()
  local task

  before_each(function()
    -- A copy of its own, since the reporter is set for good.
    task = dofile("lua/base/task.lua")
  end)

  it("is raised by default", function()
    assert.error_matches(function()
      task.start(error, "broken")
    end, "broken")
  end)

  it("goes to the reporter, and the other tasks go on", function()
    local future, seen = task.future(), {}
    task.on_error(function(problem)
      table.insert(seen, problem)
    end)
    task.start(function()
      error(future:wait() .. " failed", 0)
    end)
    task.start(function()
      table.insert(seen, future:wait() .. " arrived")
    end)
    future:resolve("it")
    assert.same({ "it failed", "it arrived" }, seen)
  end)
end)

describe("a wait with a limit", function()
  local task, uv = require("base.task"), require("luv")

  local function outcome_of(future, seconds, meanwhile)
    local outcome
    task.start(function()
      outcome = { future:wait_at_most(seconds, false, "late") }
    end)
    meanwhile()
    uv.run()
    return outcome
  end

  it("resolves the future once the time has passed", function()
    local future = task.future()
    assert.same({ false, "late" }, outcome_of(future, 0.001, function() end))
    assert.same({ false, "late" }, { future:wait() })
  end)

  it("gives what arrives in time, and leaves no timer", function()
    local future, began_s = task.future(), os.time()
    local function resolve()
      future:resolve("early")
    end
    assert.same({ "early" }, outcome_of(future, 60, resolve))
    assert.is_true(os.time() - began_s < 60)
  end)
end)
