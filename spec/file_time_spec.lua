local overlays = require("host.changes.overlay")
local process = require("native.process")
local task = require("base.task")

describe("the time at which a session opens", function()
  local real_file_time, real_sleep = process.file_time, task.sleep
  local sleeps

  before_each(function()
    sleeps = 0
    task.sleep = function()
      sleeps = sleeps + 1
    end
  end)

  after_each(function()
    process.file_time, task.sleep = real_file_time, real_sleep
  end)

  it("is the next tick where files are stamped by the tick", function()
    process.file_time = function()
      return sleeps < 3 and "4000000" or "8000000"
    end
    assert.equal("8000000", overlays.next_file_time())
  end)

  it("costs no wait where each stamp is new", function()
    local stamp = 0
    process.file_time = function()
      stamp = stamp + 1
      return tostring(stamp)
    end
    assert.same({ "2", 0 }, { overlays.next_file_time(), sleeps })
  end)
end)
