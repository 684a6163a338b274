local channel = require("native.channel")
local fd = require("native.fd")
local shells = require("host.session.shell")
local task = require("base.task")
local uv = require("luv")

describe("a session's shell", function()
  local shell, init, story

  --- Stands in for PID 1, and ends every run at once.
  before_each(function()
    local ends = assert(uv.socketpair())
    local theirs = fd.adopt(ends[2])
    story = {}
    init = assert(channel.open(theirs, function(message)
      if message and message.type == "run" then
        table.insert(story, message.code)
        message.fds[1]:close()
        init:send({ type = "exited", id = message.id, code = 0 })
      end
    end))
    theirs:close()
    shell = shells.open(fd.adopt(ends[1]), {})
    shell:settle({
      directory = "/",
      decision = { limits = {} },
      on_busy = function(is_busy)
        table.insert(story, is_busy and "busy" or "idle")
      end,
      before_run = function() end,
      after_run = function() end,
      on_gone = function() end,
    })
  end)

  after_each(function()
    shell:close()
    init:close()
    uv.run("nowait")
  end)

  local function start_run(code)
    task.start(shell.run, shell, { code = code }, {
      timeout_s = 0,
      cancelled = task.future(),
      on_start = function(events)
        events:close()
      end,
    })
  end

  it("gives exclusive work its turn between runs, and goes on if it raises", function()
    start_run("first")
    task.start(function()
      local _, problem = pcall(shell.exclusive, shell, function()
        task.await(task.after, 0.01)
        table.insert(story, "exclusive")
        error("raised", 0)
      end)
      table.insert(story, problem)
    end)
    start_run("second")
    while story[#story] ~= "idle" do
      uv.run("once")
    end
    assert.same({ "busy", "first", "exclusive", "raised", "second", "idle" }, story)
  end)

  it("still does exclusive work once it is closed", function()
    shell:close("closed")
    task.start(function()
      story = { shell:exclusive(function()
        return 1, 2
      end) }
    end)
    assert.same({ 1, 2 }, story)
  end)
end)
