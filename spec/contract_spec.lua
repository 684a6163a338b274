local contract = require("host.execution.contract")
local errors = require("base.errors")

local function decide(entries)
  local _, problem = errors.catch(contract.parse, entries)
  return problem and problem.code or "ok"
end

describe("declared files", function()
  it("are external unless they say otherwise", function()
    assert.same({
      { filepath = "a", description = "", visibility = "external" },
      { filepath = "b/c", description = "d", visibility = "internal" },
    }, contract.parse({ "a", { filepath = "b/c", description = "d", visibility = "internal" } }))
  end)

  it("are one file however it is spelt", function()
    local parsed = contract.parse({ "turn_7/files/a/b", "files/a/b", "./a//b", "a/b" })
    assert.same({ 1, "a/b" }, { #parsed, parsed[1].filepath })
  end)

  it("stay inside their folder, and have usable names", function()
    assert.equal("ok", decide({ "..a", "é b", ("x"):rep(255) }))
    for _, name in ipairs({
      "/a",
      "..",
      "a/../b",
      "",
      ".",
      "a/",
      "a\nb",
      "a\0",
      "\255",
      ("x"):rep(256),
      ("x/"):rep(512) .. "x",
    }) do
      assert.equal("bad_input", decide({ name }), name)
    end
  end)

  it("are refused when malformed, or both internal and external", function()
    for _, entry in ipairs({
      1,
      {},
      { filepath = "b", visibility = "public" },
      { filepath = "a", visibility = "internal" },
    }) do
      assert.equal("bad_input", decide({ "a", entry }))
    end
  end)

  it("are at most 256, in at most 100 KiB", function()
    local names = {}
    for index = 1, 257 do
      names[index] = "f" .. index
    end
    assert.equal("ok", decide({ unpack(names, 1, 256) }))
    assert.equal("bad_input", decide(names))
    assert.equal("bad_input", decide({ { filepath = "a", description = ("x"):rep(100 * 1024) } }))
  end)
end)
