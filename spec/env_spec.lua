local env = require("policy.env")

describe("a sandbox's environment", function()
  it("starts empty", function()
    assert.same({}, env.build({}, { HOME = "/home/me" }))
  end)

  it("gets the caller's variables whose whole name the profile passes", function()
    local caller = { TZ = "a", TZDIR = "b", MY_TZ = "c", LC_ALL = "d", tz = "e" }
    assert.same({ TZ = "a", LC_ALL = "d" }, env.build({ pass = { "TZ", "LC_*" } }, caller))
  end)

  it("never gets a credential of the caller's, in any case", function()
    local names = "A_API_KEY A_TOKEN A_SECRET A_PASSWORD AWS_A ALI_A ALIYUN_A K8S_A KUBE_A gh_token"
    for name in names:gmatch("%S+") do
      local caller = { [name] = "hidden", TOKENIZER = "shown" }
      assert.same({ TOKENIZER = "shown" }, env.build({ pass = { "*", name } }, caller))
    end
  end)

  it("prefers what the profile sets to what it passes", function()
    assert.same({ TZ = "UTC" }, env.build({ pass = { "TZ" }, set = { TZ = "UTC" } }, { TZ = "CET" }))
  end)

  it("lacks a variable that is set to false, unless it is also passed", function()
    local rules = { pass = { "TZ" }, set = { TZ = false, LANG = false } }
    assert.same({ TZ = "CET" }, env.build(rules, { TZ = "CET", LANG = "C" }))
  end)
end)
