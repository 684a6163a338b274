local profile = require("policy.profile")

describe("the definitions for editors", function()
  local text = require("native.bundle").read("text/build/definitions.lua") .. "\n"

  local function fields_of(class, fields)
    local parent, block = text:match("@class " .. class .. ":? ?([%w.]*)\n(.-\n)\n")
    for name in block:gmatch("@field ([%w_]+)") do
      fields[name] = true
    end
    return parent ~= "" and fields_of(parent, fields) or fields
  end

  local function keys_of(map)
    local keys = {}
    for key in pairs(map) do
      keys[key] = true
    end
    return keys
  end

  for class, checkers in pairs({
    ["policy.ProfileFile"] = profile.KEYS,
    ["policy.LimitSettings"] = profile.SECTIONS.limits,
    ["policy.EnvRules"] = profile.SECTIONS.env,
    ["policy.SessionRules"] = profile.SECTIONS.session,
    ["policy.Controls"] = profile.SECTIONS.controls,
    ["policy.Ceiling"] = profile.SECTIONS.ceiling,
  }) do
    it("give " .. class .. " exactly the keys that a profile may have", function()
      assert.same(keys_of(checkers), fields_of(class, {}))
    end)
  end

  it("have every part of ctx", function()
    local fields, count = fields_of("tools.Context", {}), 0
    for line in io.lines("lua/supervisor/ctx.lua") do
      local part = line:match("^function PARTS%.([%w_]+)")
      count = count + (part and 1 or 0)
      assert.is_true(not part or fields[part], part)
    end
    assert.is_true(count > 5)
  end)
end)
