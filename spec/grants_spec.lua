local grants = require("policy.grants")

local function ask(needed, held, consent_url)
  local identity = { permissions = held }
  return grants.check({ tool_id = "a.b", needed = needed, identity = identity, consent_url = consent_url })
end

describe("a tool's grants", function()
  it("allow a call when the user holds all of them", function()
    assert.is_true(ask({}, {}))
    assert.is_true(ask({ "read", "write" }, { "write", "other", "read" }))
  end)

  it("ask consent for just those that are missing", function()
    local ok, denial = ask({ "read", "write", "send" }, { "write", "*" })
    assert.is_nil(ok)
    assert.equal("consent_required", denial.code)
    assert.same({ reason = "agent_grant_required", claims = { "read", "send" } }, denial.details.consent)
  end)

  it("are escaped in the consent link", function()
    local _, denial = ask({ "mail:send", "a&b=%1" }, {}, "/consent?claims={claims}")
    assert.equal("/consent?claims=mail:send,a%26b%3D%251", denial.details.consent.url)
  end)
end)

describe("a tool's account", function()
  local function consent(accounts, granted)
    local _, denial = grants.check({
      tool_id = "a.b",
      needed = { "use" },
      account = { provider = "post", claims = { "read", "send" } },
      identity = { permissions = { "read", "send" } },
      granted = granted or { "use" },
      accounts = accounts,
      consent_url = "/{provider}",
    })
    return denial and denial.details.consent
  end

  it("is asked for after the agent's grants", function()
    assert.equal("agent_grant_required", consent(nil, {}).reason)
  end)

  it("must be connected, whatever the context's permissions", function()
    local expected =
      { reason = "connect_required", claims = { "read", "send" }, provider = "post", url = "/post" }
    assert.same(expected, consent({ other = { "read", "send" } }))
  end)

  it("must hold every claim", function()
    local missing = consent({ post = { "read" } })
    assert.same({ "claim_upgrade_required", { "send" } }, { missing.reason, missing.claims })
    assert.is_nil(consent({ post = { "send", "read" } }))
  end)
end)
