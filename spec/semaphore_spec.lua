local semaphore = require("base.semaphore")
local task = require("base.task")

describe("a semaphore's tickets", function()
  it("go in the order of asking, past whoever gave up", function()
    local queue, order = semaphore.new(1), {}
    local first = queue:join()
    local tickets = {}
    for index = 1, 3 do
      tickets[index] = queue:join()
      task.start(function()
        if tickets[index]:wait() then
          table.insert(order, index)
        end
        queue:leave(tickets[index])
      end)
    end
    tickets[2]:resolve(false)
    assert.same({}, order)
    queue:leave(first)
    assert.same({ 1, 3 }, order)
    assert.equal(0, queue:count())
  end)

  it("pass through a long queue of tasks that leave at once", function()
    local queue, count = semaphore.new(1), 0
    local first = queue:join()
    for _ = 1, 1000 do
      task.start(function()
        local ticket = queue:join()
        ticket:wait()
        count = count + 1
        queue:leave(ticket)
      end)
    end
    queue:leave(first)
    assert.equal(1000, count)
  end)
end)

describe("a semaphore with a capacity", function()
  it("go in order through a long queue, also past tasks that fail", function()
    local queue, gate, order = semaphore.new(2), task.future(), {}
    for _ = 1, 2 do
      task.start(queue.take, queue, gate.wait, gate)
    end
    for index = 1, 5000 do
      task.start(pcall, queue.take, queue, function()
        table.insert(order, index)
        assert(index % 2 == 0)
      end)
    end
    assert.same({}, order)
    gate:resolve()
    assert.equal(5000, #order)
    for index, taken in ipairs(order) do
      assert.equal(index, taken)
    end
  end)
end)

describe("an exclusive ticket", function()
  it("waits for those before it, and holds up those behind it", function()
    local lock = semaphore.new()
    local first, second, alone, last = lock:join(), lock:join(), lock:join(true), lock:join()
    lock:leave(first)
    assert.is_nil(alone.values)
    lock:leave(second)
    assert.is_true(alone.values ~= nil and last.values == nil)
    lock:leave(alone)
    assert.is_not_nil(last.values)
  end)
end)
