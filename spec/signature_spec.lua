local json = require("base.json")
local signature = require("supervisor.signature")

local function bind(param, request)
  local tool = { id = "a.b", params = { x = param }, param_names = { "x" } }
  return signature.bind(tool, assert(json.decode(request)))
end

local function decide(param, value)
  local bound, denial = bind(param, '{"x":' .. value .. "}")
  return bound and "ok" or denial.code
end

describe("a tool's parameter", function()
  for _, case in ipairs({
    { { type = "string" }, good = { '""' }, bad = { "1", "[]" } },
    { { type = "integer" }, good = { "-1", "9007199254740993" }, bad = { "1.5", '"1"', "true" } },
    { { type = "number" }, good = { "1", "1.5" }, bad = { '"1"' } },
    { { type = "boolean" }, good = { "false", "true" }, bad = { "0" } },
    { { type = "array" }, good = { "[]" }, bad = { "{}" } },
    { { type = "object" }, good = { "{}" }, bad = { "[]" } },
    { { type = "array", items = "integer" }, good = { "[]", "[1,2]" }, bad = { '[1,"2"]', "[null]" } },
    { { type = "string", enum = { "a", "b" } }, good = { '"b"' }, bad = { '"c"' } },
    { { type = "integer", min = 1, max = 3 }, good = { "1", "3" }, bad = { "0", "4", "9007199254740993" } },
    { { type = "bytes", min = 1, max = 2 }, good = { '"a"', '"ab"' }, bad = { '""', '"abc"' } },
    { { type = "array", max = 1 }, good = { "[9]" }, bad = { "[0,0]" } },
  }) do
    it(("of type %s takes %s but not %s"):format(case[1].type, case.good[1], case.bad[1]), function()
      for _, value in ipairs(case.good) do
        assert.equal("ok", decide(case[1], value), value)
      end
      for _, value in ipairs(case.bad) do
        assert.equal("type_mismatch", decide(case[1], value), value)
      end
    end)
  end

  it("is refused by name if the tool does not declare it", function()
    local bound, denial = bind({ type = "any" }, '{"y":1}')
    assert.is_nil(bound)
    assert.same({ "unknown_param", "y" }, { denial.code, denial.details.param })
  end)

  it("is not echoed at full length", function()
    local _, denial = bind({ type = "any" }, '{"y' .. ("é"):rep(5000) .. '":1}')
    assert.is_true(#denial.message < 300 and json.is_utf8(denial.message))
  end)

  it("counts as left out when null, unless its type is any", function()
    assert.equal("missing_required", decide({ type = "string", required = true }, "null"))
    assert.same({ x = "d" }, bind({ type = "string", default = "d" }, '{"x":null}'))
    assert.equal(json.null, bind({ type = "any", required = true }, '{"x":null}').x)
  end)

  it("keeps false in place of its default", function()
    assert.same({ x = false }, bind({ type = "boolean", default = true }, '{"x":false}'))
  end)

  it("gets a default that no earlier call has changed", function()
    local param = { type = "array", default = { 1 } }
    table.insert(bind(param, "{}").x, 2)
    assert.same({ 1 }, bind(param, "{}").x)
  end)
end)
