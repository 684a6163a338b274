local quota = require("host.execution.quota")

local PAGE = 4096

local function quota_of(delta, total, inputs, on_disk)
  local limits = { max_exec_workspace_delta_bytes = delta, max_workspace_bytes = total, max_files = 10 }
  return quota.of(limits, inputs or {}, on_disk)
end

describe("a quota", function()
  it("does not charge the program for its inputs", function()
    local with_inputs = quota_of(100, false, { { size = 0 }, { size = 1 }, { size = PAGE + 1 } })
    assert.equal(3 * PAGE + 100, with_inputs.bytes)
    assert.equal(quota_of(100, false).files + 3, with_inputs.files)
  end)

  it("allows for the blocks of directories on disk", function()
    assert.is_true(quota_of(100, false, {}, true).bytes > 100 + PAGE)
  end)

  it("is the tighter of its two limits, and says which", function()
    for _, case in ipairs({
      { quota_of(100, 200), 100, "max_exec_workspace_delta_bytes" },
      { quota_of(100, 200, { { size = 1 } }), 200, "max_workspace_bytes" },
      { quota_of(false, 200), 200, "max_workspace_bytes" },
    }) do
      assert.same({ case[2], case[3] }, { case[1].bytes, case[1].bytes_key })
    end
  end)

  it("is off when both are", function()
    assert.is_false(quota_of(false, false).bytes)
  end)
end)

describe("the live monitor", function()
  local fakes = require("spec.fake_sandbox")
  local task = require("base.task")
  local uv = require("luv")

  local function stop_reason(measured)
    local sandbox, reason = fakes.new(), nil
    sandbox.usage = measured
    sandbox:finish({})
    task.start(function()
      reason = quota.monitor(sandbox, { bytes = 100, files = 10 }, 1) or "none"
    end)
    return reason
  end

  it("stops a running program at a later check, and counts its deleted files", function()
    local sandbox = fakes.new()
    sandbox.usage.bytes = "60"
    task.start(quota.monitor, sandbox, { bytes = 100 }, 0.001)
    assert.is_nil(sandbox.arguments.stop)
    stub(sandbox, "unlinked_bytes", 41)
    uv.run()
    assert.same({ "space_bytes" }, sandbox.arguments.stop)
  end)

  it("measures once more after the end, and objects only above the quota", function()
    assert.equal("none", stop_reason({ bytes = "100", files = "10" }))
    assert.equal("space_bytes", stop_reason({ bytes = "101", files = "10" }))
    assert.equal("space_files", stop_reason({ bytes = "100", files = "11" }))
  end)

  it("objects to a tree that it cannot measure", function()
    assert.equal("unmeasurable", stop_reason({ type = "failed" }))
  end)
end)
