local limits = require("policy.limits")

local MIB = 1024 * 1024

local function assert_refused(key, value, cause)
  local parsed, message = limits.parse(key, value)
  assert.is_nil(parsed)
  assert.matches(key, message, 1, true)
  assert.matches(cause, message, 1, true)
end

describe("limits", function()
  it("read a size however it is written", function()
    for _, value in ipairs({
      100 * MIB,
      "104857600",
      "100m",
      "100 MB",
      " 100MiB ",
      "100\194\160mb",
      "102400k",
    }) do
      assert.equal(100 * MIB, limits.parse("max_file_bytes", value))
    end
    assert.equal(1536 * MIB, limits.parse("max_file_bytes", "1.5g"))
    assert.equal(1126, limits.parse("max_file_bytes", "1.1k"))
  end)

  it("read seconds, counts and off", function()
    assert.equal(0.5, limits.parse("timeout_s", "0.5"))
    assert.equal(30, limits.parse("timeout_s", "30s"))
    assert.equal(1000, limits.parse("max_files", "1e3"))
    for _, value in ipairs({ "off", "OFF", "false", false }) do
      assert.is_false(limits.parse("timeout_s", value))
    end
  end)

  it("refuse nonsense and say what is accepted", function()
    for _, value in ipairs({ "lots", "", "0x10", "nan", "inf", "1.2.3", "10 parsecs", true, {}, 0 / 0 }) do
      assert_refused("max_file_bytes", value, "100m")
    end
    assert_refused("max_file_bytes", "1,500", "comma")
    assert_refused("max_file_bytes", "9007199254740993", "too large")
    assert_refused("timeout_s", math.huge, "too large")
    assert_refused("timeout_s", "10m", "unit")
    assert_refused("timeout_s", 0, "above zero")
    assert_refused("timeout_s", "-1", "above zero")
    assert_refused("max_processes", 1.5, "whole")
    assert_refused("timeout", 1, "'timeout_s'")
  end)

  it("keep to their own bounds", function()
    assert_refused("workspace_monitor_interval_s", "off", "turned off")
    assert_refused("workspace_monitor_interval_s", 0.001, "0.01")
    assert_refused("max_output_bytes", false, "turned off")
    assert_refused("max_output_bytes", "65m", "64 MiB")
    assert_refused("max_memory_bytes", 512, "1 MiB")
    assert_refused("cpus", 0.001, "0.01")
    assert.equal(0, limits.parse("max_output_bytes", 0))
  end)

  it("print each default in a form that reads back", function()
    for _, key in ipairs(limits.keys) do
      assert.equal(limits.defaults[key], limits.parse(key, limits.format(key, limits.defaults[key])))
    end
  end)

  it("print sizes for people", function()
    assert.equal("1 byte", limits.format_size(1))
    assert.equal("1023 bytes", limits.format_size(1023))
    assert.equal("1.5 KiB", limits.format_size(1536))
    assert.equal("1 MiB", limits.format_size(MIB - 1))
  end)
end)
