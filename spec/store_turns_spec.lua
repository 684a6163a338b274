local task = require("host.task")
local turns = require("host.store.turns")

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
