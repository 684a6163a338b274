local filter = require("native.filter")
local seccomp = require("policy.seccomp")

local function source(value, parent)
  return {
    file = "rules.lua",
    value = value,
    parent = function()
      return parent
    end,
  }
end

local function extend_shipped(value)
  return seccomp.resolve(source(value, source(require("seccomp.default"))))
end

local function rules_for(resolved, call)
  local found = {}
  for _, rule in ipairs(resolved.rules) do
    found[#found + 1] = rule.call == call and rule or nil
  end
  return found
end

describe("system call rules", function()
  it("become one rule for each call and value", function()
    local refuse =
      { { calls = { "a" } }, { calls = { "b" }, error = "EIO", argument = 1, equals = { 5, 6 } } }
    assert.same({
      { call = "a", error = "EPERM", test = "always", value = 0 },
      { call = "b", error = "EIO", test = "equals", argument = 1, value = 5 },
      { call = "b", error = "EIO", test = "equals", argument = 1, value = 6 },
    }, seccomp.resolve(source({ refuse = refuse })).rules)
  end)

  it("can allow a call again, and keep the rest of what they extend", function()
    local resolved = extend_shipped({ allow = { "socket" } })
    assert.same({}, rules_for(resolved, "socket"))
    assert.equal(1, #rules_for(resolved, "socketpair"))
    assert.equal(require("seccomp.default").newest_call, resolved.newest_call)
  end)

  it("can replace a call's rules by allowing and refusing it", function()
    local resolved = extend_shipped({ allow = { "ioctl" }, refuse = { { calls = { "ioctl" } } } })
    assert.same(
      { { call = "ioctl", error = "EPERM", test = "always", value = 0 } },
      rules_for(resolved, "ioctl")
    )
  end)

  for fault, value in pairs({
    ["allowing what was never refused"] = { allow = { "ptraec" } },
    ["a test without an argument"] = { refuse = { { calls = { "a" }, above = 1 } } },
    ["an argument without a test"] = { refuse = { { calls = { "a" }, argument = 0 } } },
    ["two tests"] = { refuse = { { calls = { "a" }, argument = 0, above = 1, has_bits = 1 } } },
    ["a value beyond 32 bits"] = { refuse = { { calls = { "a" }, argument = 0, above = 2 ^ 32 } } },
    ["a rule without calls"] = { refuse = { { error = "EIO" } } },
  }) do
    it("are refused for " .. fault, function()
      assert.error_matches(function()
        extend_shipped(value)
      end, "^rules%.lua: ")
    end)
  end

  it("do not compile with an unknown call or errno", function()
    for name, refusal in pairs({
      ptraec = { calls = { "ptraec" } },
      EH = { calls = { "read" }, error = "EH" },
    }) do
      local program, message = filter.compile(extend_shipped({ refuse = { refusal } }).rules, 456)
      assert.is_nil(program)
      assert.matches(name, message, 1, true)
    end
  end)
end)

describe("the shipped rules", function()
  it("compile to a program that the kernel has room for", function()
    local resolved = extend_shipped({})
    local instructions = #assert(filter.compile(resolved.rules, resolved.newest_call)) / 8
    assert.is_true(instructions > #assert(filter.compile({}, resolved.newest_call)) / 8)
    assert.is_true(instructions <= 4096)
  end)

  it("leave only the UNIX, INET, INET6 and NETLINK socket families", function()
    local rules, open = rules_for(extend_shipped({}), "socket"), {}
    for family = 0, 64 do
      local refused = false
      for _, rule in ipairs(rules) do
        refused = refused
          or rule.test == "above" and family > rule.value
          or rule.test == "equals" and family == rule.value
      end
      open[#open + 1] = not refused and family or nil
    end
    assert.same({ 1, 2, 10, 16 }, open)
  end)
end)
