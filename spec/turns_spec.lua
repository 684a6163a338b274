local task = require("host.task")
local turns = require("host.turns")

describe("turns", function()
  it("go in the order of asking, past whoever gave up", function()
    local queue, order = turns.new(1), {}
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
    assert.same({}, queue.queue)
  end)

  it("pass through a long queue of tasks that leave at once", function()
    local queue, count = turns.new(1), 0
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

describe("a fixed number of turns", function()
  it("go in order through a long queue, also past tasks that fail", function()
    local queue, gate, order = turns.new(2), task.future(), {}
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
