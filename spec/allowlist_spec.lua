local allowlist = require("policy.allowlist")

local function decide(disabled, tool_id)
  local ok, denial = allowlist.check({ ["mail.send"] = true, ["mailbox.read"] = true }, disabled, tool_id)
  return ok or denial.code
end

describe("the tool allowlist", function()
  it("allows the app's tools and no others", function()
    assert.is_true(decide({}, "mail.send"))
    for _, tool_id in ipairs({ "mail.delete", "mail", "Mail.send", "" }) do
      assert.equal("tool_not_allowed", decide({}, tool_id))
    end
  end)

  it("refuses a tool that the user turned off", function()
    assert.equal("tool_disabled_by_user", decide({ ["mail.send"] = true }, "mail.send"))
  end)

  it("refuses every tool of an alias that the user turned off, and only those", function()
    assert.equal("tool_disabled_by_user", decide({ mail = true }, "mail.send"))
    assert.is_true(decide({ mail = true }, "mailbox.read"))
  end)
end)
