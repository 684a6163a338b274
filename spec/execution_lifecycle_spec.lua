local apps = require("app.loader")
local contexts = require("host.scope.context")
local evidences = require("host.scope.evidence")
local executions = require("host.execution.execution")
local fakes = require("spec.fake_sandbox")
local task = require("base.task")
local uv = require("luv")

describe("an execution's life cycle", function()
  local state, sandbox, execution

  before_each(function()
    state, sandbox = assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/airlock-spec-XXXXXX")), fakes.new()
    execution = executions.new({
      app = apps.none(),
      agent = "main",
      argv = { "true" },
      context = contexts.empty(),
      limits = {},
      inputs = {},
      contract = {},
      store = evidences.open_store(state),
    }, {}, sandbox)
  end)

  after_each(function()
    os.execute("rm -rf '" .. state .. "'")
  end)

  --- However it ends, it gives a result and closes its sandbox.
  ---@return execution.Result
  local function run()
    local result
    task.start(function()
      result = execution:run()
    end)
    uv.run()
    assert.is_true(sandbox.is_closed)
    return result
  end

  ---@param details table
  ---@return function
  local function finishing(details)
    return function()
      sandbox:finish(details)
    end
  end

  it("prepares, starts and closes the sandbox", function()
    sandbox.on.start = finishing({ exit_code = 0, stdout = { head = "hi", tail = "", total = 2 } })
    local result = run()
    assert.same({ "success", "hi" }, { result.status, result.stdout })
    assert.same(
      { "prepare", "start", "close" },
      { sandbox.calls[1], sandbox.calls[2], table.remove(sandbox.calls) }
    )
    assert.same({ "true" }, sandbox.arguments.start[1].argument)
  end)

  it("does not start a program that was cancelled first", function()
    execution:cancel()
    assert.equal("cancelled", run().error.code)
    assert.is_nil(sandbox.arguments.start)
  end)

  it("blames a cancellation, and not the step of building that it broke", function()
    function sandbox.on.prepare()
      sandbox:finish({ failure = "mount /proc: No such process" })
      execution:cancel()
    end
    assert.equal("cancelled", run().error.code)
  end)

  it("stops a running program when it is cancelled", function()
    function sandbox.on.start()
      task.after(0, function()
        execution:cancel()
      end)
    end
    assert.equal("cancelled", run().error.code)
    assert.same({ "cancelled" }, sandbox.arguments.stop)
  end)

  it("reports a sandbox that dies while it is built", function()
    sandbox.on.prepare = finishing({ failure = "mount /proc: Operation not permitted" })
    local details = run().error.details
    assert.same({ "sandbox_failed", false }, { details.reason, details.started })
    assert.is_nil(sandbox.arguments.start)
  end)

  it("says that the program had started if the sandbox dies later", function()
    sandbox.on.start = finishing({ failure = "the spawner ended" })
    local details = run().error.details
    assert.same({ "sandbox_failed", true }, { details.reason, details.started })
  end)

  for reason, key in pairs({
    deadline = "timeout_s",
    memory = "max_memory_bytes",
    processes = "max_processes",
  }) do
    it("names " .. key .. " when that stops the program", function()
      sandbox.on.start = finishing({ stop_reason = reason })
      assert.equal(key, run().error.details.limit)
    end)
  end

  it("can be cancelled and closed again after its end", function()
    sandbox.on.start = finishing({ exit_code = 3 })
    assert.equal(3, run().exit_code)
    execution:cancel()
    sandbox:close()
    assert.is_nil(sandbox.arguments.stop)
  end)
end)
