local definition = require("supervisor.definition")
local json = require("base.json")

local function run() end

local function with_param(param)
  return { send = { run = run, params = { x = param } } }
end

describe("a tool module", function()
  it("keeps everything that it declares", function()
    local params = { to = { type = "string", required = true, min = 1, enum = { "a" } } }
    local module =
      { send = { description = "d", params = params, grants = { "g" }, cost = 0, timeout_s = 1, run = run } }
    assert.same(module, definition.check_module(module, "mail.lua"))
  end)

  it("may write an empty array's default as {}", function()
    local checked = definition.check_module(with_param({ type = "array", default = {} }), "mail.lua")
    assert.equal("[]", json.encode(checked.send.params.x.default))
  end)

  for fault, case in pairs({
    ["returning no table"] = { "", true },
    ["a tool without run"] = { "run", { send = {} } },
    ["a name with a dot"] = { "a.b", { ["a.b"] = { run = run } } },
    ["a misspelt key"] = { "send.grant", { send = { run = run, grant = {} } } },
    ["a negative cost"] = { "send.cost", { send = { run = run, cost = -1 } } },
    ["a time-out of zero"] = { "send.timeout_s", { send = { run = run, timeout_s = 0 } } },
    ["a parameter without a type"] = { "send.params.x", with_param({}) },
    ["an unknown type"] = { "x.type", with_param({ type = "int" }) },
    ["bounds on a boolean"] = { "send.params.x", with_param({ type = "boolean", min = 1 }) },
    ["items of a string"] = { "send.params.x", with_param({ type = "string", items = "string" }) },
    ["a default out of bounds"] = { "x.default", with_param({ type = "integer", min = 1, default = 0 }) },
    ["a default that is not JSON"] = { "x.default", with_param({ type = "object", default = { f = run } }) },
  }) do
    it("is refused for " .. fault .. ", naming the place", function()
      local ok, message = pcall(definition.check_module, case[2], "mail.lua")
      assert.is_false(ok)
      assert.matches("^mail%.lua: .*" .. case[1], message)
    end)
  end
end)
