local services = require("policy.services")

local CONFIGURED = {
  mail = { allowed = { "object.search", "object.action.send" } },
  notes = { allowed = { "object.action" } },
  bare = {},
}

local function code_for(namespace, operation, action, narrowing)
  local question = narrowing or {}
  question.namespace, question.operation, question.action = namespace, operation, action
  question.configured = CONFIGURED
  local ok, denial = services.check(question)
  return ok and "allowed" or denial.code
end

describe("the client policy of named services", function()
  it("allows only the listed operations of the listed namespaces", function()
    assert.equal("allowed", code_for("mail", "object.search"))
    assert.equal("tool_not_allowed", code_for("mail", "object.delete"))
    assert.equal("tool_not_allowed", code_for("notes", "object.search"))
    assert.equal("tool_not_allowed", code_for("other", "object.search"))
  end)

  it("allows nothing in a namespace without a list", function()
    assert.equal("tool_not_allowed", code_for("bare", "provider.about"))
  end)

  it("allows one action by its name, and all by object.action", function()
    assert.equal("allowed", code_for("mail", "object.action", "send"))
    assert.equal("tool_not_allowed", code_for("mail", "object.action", "send.all"))
    assert.equal("allowed", code_for("notes", "object.action", "purge"))
  end)

  it("lets a user turn off an action, an operation or a namespace", function()
    for _, name in ipairs({ "mail:object.action.send", "mail:object.action", "mail:*" }) do
      assert.equal(
        "tool_disabled_by_user",
        code_for("mail", "object.action", "send", { disabled_tools = { name } })
      )
      assert.equal("allowed", code_for("notes", "object.action", "send", { disabled_tools = { name } }))
    end
  end)

  it("lets a selection narrow the list and never widen it", function()
    local selected = { mail = { allowed = { "object.action", "object.delete" } } }
    assert.equal("allowed", code_for("mail", "object.action", "send", { selected = selected }))
    assert.equal("tool_disabled_by_user", code_for("mail", "object.search", nil, { selected = selected }))
    assert.equal("tool_disabled_by_user", code_for("notes", "object.action", "x", { selected = selected }))
    assert.equal("tool_not_allowed", code_for("mail", "object.delete", nil, { selected = selected }))
    assert.equal("tool_not_allowed", code_for("mail", "object.action", "purge", { selected = selected }))
  end)
end)
