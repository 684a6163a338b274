local policy = require("app.confined.policy")

local function overridden(body)
  return assert(
    policy.load({ ["policy/allowlist.lua"] = "return { check = function(...) " .. body .. " end }" })
  )
end

local function decide(loaded, tool_id)
  local denial = loaded:denial("allowlist", { ["a.b"] = true, ["a.c"] = true }, {}, tool_id or "a.b")
  return denial and denial.code or "allowed"
end

local function plan(sources, profile, call_limits)
  return assert(policy.load(sources)):plan({
    profile = profile,
    profile_place = "",
    request = { kind = "execution", agent = "main" },
    descriptor_limits = {},
    call_limits = call_limits or {},
    caller_environment = { TZ = "UTC", OTHER = "x" },
  })
end

describe("an app's policy", function()
  it("is the shipped one until the app overrides it", function()
    assert.equal("tool_not_allowed", decide(assert(policy.load({})), "x.y"))
    assert.equal("allowed", decide(overridden("return true"), "x.y"))
  end)

  it("can build on the module that it replaces", function()
    local loaded = overridden([[
      if select(3, ...) == "a.c" then return nil, { code = "closed", message = "" } end
      return require("shipped.policy.allowlist").check(...)
    ]])
    assert.same(
      { "allowed", "closed", "tool_not_allowed" },
      { decide(loaded), decide(loaded, "a.c"), decide(loaded, "x.y") }
    )
  end)

  for fault, sources in pairs({
    ["is misspelt"] = { ["policy/alowlist.lua"] = "return {}" },
    ["has a syntax error"] = { ["policy/env.lua"] = "return {" },
    ["returns no table"] = { ["policy/env.lua"] = "" },
  }) do
    it("does not load if an override " .. fault, function()
      local loaded, message = policy.load(sources)
      assert.is_nil(loaded)
      assert.matches(next(sources), message, 1, true)
    end)
  end

  it("does not load bytecode", function()
    local text = "return {}"
    assert.truthy(policy.load({ ["policy/env.lua"] = text }))
    assert.is_nil((policy.load({ ["policy/env.lua"] = string.dump(assert(load(text))) })))
  end)

  it("denies unless the answer is exactly true", function()
    for _, body in ipairs({
      "",
      "return 1",
      "return false",
      "return nil, 'no'",
      "return nil, {}",
      "error({})",
    }) do
      assert.equal("policy_error", decide(overridden(body)), body)
    end
  end)
end)

describe("a policy's confinement", function()
  it("hides whatever reaches outside", function()
    local names =
      "io os debug package jit ffi load loadstring loadfile dofile getfenv setfenv coroutine newproxy"
    for name in (names .. " collectgarbage string.dump getmetatable('')"):gmatch("%S+") do
      assert.equal("allowed", decide(overridden("return " .. name .. " == nil")), name)
    end
  end)

  it("lets it require policy modules and nothing else of Airlock's", function()
    local probe = overridden("return (pcall(require, (select(3, ...))))")
    assert.equal("allowed", decide(probe, "policy.limits"))
    for name in ("ffi os luv native.fd host.uuid shipped.host.uuid"):gmatch("%S+") do
      assert.equal("policy_error", decide(probe, name), name)
    end
  end)

  -- Each hog ends by itself and then allows, so a missing limit fails the test without hanging it.
  local SPIN = "local function spin() for _ = 1, 1e10 do end end "
  for hog, body in pairs({
    ["a loop"] = SPIN .. "spin()",
    ["a loop under pcall"] = SPIN .. "for _ = 1, 3 do pcall(spin) end",
    ["a loop in an xpcall handler"] = SPIN .. "xpcall(spin, spin)",
    ["one huge string"] = "local _ = ('x'):rep(2 ^ 27)",
    ["a growing table"] = "local kept = {} for i = 1, 128 do kept[i] = ('x'):rep(2 ^ 20) .. i end",
  }) do
    it("stops " .. hog .. ", and answers the next question", function()
      local loaded = overridden("if select(3, ...) == 'a.c' then " .. body .. " end return true")
      assert.equal("policy_error", decide(loaded, "a.c"))
      assert.equal("allowed", decide(loaded))
    end)
  end
end)

describe("a plan", function()
  it("follows a chain of profiles down to the shipped executor", function()
    local decision = assert(plan({
      ["profiles/a.lua"] = "return { extends = 'b', limits = { timeout_s = 5 } }",
      ["profiles/b.lua"] = "return { limits = { timeout_s = 9, max_files = 7 } }",
    }, "a"))
    assert.same({ 5, 7 }, { decision.limits.timeout_s, decision.limits.max_files })
    assert.equal("/usr/bin/python3", decision.profile.python)
    assert.same({ TZ = "UTC" }, { TZ = decision.environment.TZ, OTHER = decision.environment.OTHER })
  end)

  it("lets an app's executor and default rules extend the shipped ones", function()
    local decision = assert(plan({
      ["profiles/executor.lua"] = "return { python = '/opt/python' }",
      ["seccomp/default.lua"] = "return { allow = { 'ptrace' } }",
    }, "executor"))
    assert.equal("/opt/python", decision.profile.python)
    assert.equal(#assert(plan({}, "executor")).filter.rules - 1, #decision.filter.rules)
  end)

  it("is refused for an unknown profile, with the nearest name", function()
    local decision, message = plan({ ["profiles/science.lua"] = "return {}" }, "sceince")
    assert.is_nil(decision)
    assert.matches("science", message)
  end)

  it("is refused for profiles that extend each other, naming them", function()
    local decision, message = plan({
      ["profiles/a.lua"] = "return { extends = 'b' }",
      ["profiles/b.lua"] = "return { extends = 'a' }",
    }, "a")
    assert.is_nil(decision)
    assert.matches("profiles/a.lua, profiles/b.lua", message, 1, true)
  end)

  it("is refused above the ceiling, naming the key that changes it", function()
    local decision, message = plan({}, "executor", { timeout_s = 1e6 })
    assert.is_nil(decision)
    assert.matches("ceiling.timeout_s", message, 1, true)
  end)
end)

describe("asking a policy module", function()
  local function with_commit(body)
    return assert(
      policy.load({ ["policy/commit.lua"] = "return { review = function(...) " .. body .. " end }" })
    )
  end

  it("passes binary text and gaps in the arguments", function()
    local bytes = ("\0\255"):rep(512 * 1024)
    local asked = with_commit("return { count = select('#', ...), last = (select(3, ...)) }")
    assert.same({ count = 4, last = bytes }, asked:ask("commit", "review", nil, nil, bytes, nil))
  end)

  it("gives a message if it throws, loops, returns nothing or lacks the function", function()
    for _, body in ipairs({ "error('no')", "while true do end", "return nil", "return print or error" }) do
      local value, message = with_commit(body):ask("commit", "review")
      assert.is_nil(value)
      assert.matches("^policy/commit.lua failed: ", message)
    end
    assert.matches("no function 'other'", select(2, with_commit(""):ask("commit", "other")))
  end)
end)
