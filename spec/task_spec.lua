describe("an error at the top of a task", function()
  local task

  before_each(function()
    -- A copy of its own, since the reporter is set for good.
    task = dofile("lua/host/task.lua")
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
