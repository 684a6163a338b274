local admission_queue = require("host.server.admission_queue")
local task = require("base.task")

describe("the admission queue", function()
  local queue, started

  before_each(function()
    queue, started = admission_queue.new(1, 2), {}
  end)

  --- The job runs until its `done` is resolved.
  ---@param name string begins with its app's letter
  ---@return table job
  local function submit(name)
    local job = { app = name:sub(1, 1), done = task.future() }
    task.start(function()
      local ticket = queue:enter(job)
      if ticket then
        table.insert(started, name)
        job.done:wait()
        queue:leave(ticket)
      end
    end)
    return job
  end

  it("runs jobs in order, past one that was cancelled", function()
    local first, second = submit("a1"), submit("a2")
    submit("a3")
    assert.is_false(queue:has_room_for("a"))
    second.ticket:resolve(false)
    assert.same({ 1, 1 }, { queue:running(), queue:queued() })
    first.done:resolve()
    assert.same({ "a1", "a3" }, started)
  end)

  it("lets an app with nothing running in out of turn, one job at a time", function()
    submit("a1")
    submit("a2")
    submit("a3")
    assert.is_true(queue:has_room_for("b"))
    local other = submit("b1")
    submit("b2")
    assert.same({ "a1", "b1" }, started)
    other.done:resolve()
    assert.same({ "a1", "b1", "b2" }, started)
    assert.same({ 2, 2 }, { queue:running(), queue:queued() })
  end)

  it("gets through many jobs that end at once, out of turn too", function()
    submit("a")
    local first = submit("b")
    for _ = 1, 1000 do
      submit("b").done:resolve()
    end
    first.done:resolve()
    assert.same({ 1002, 1, 0 }, { #started, queue:running(), queue:queued() })
  end)
end)
