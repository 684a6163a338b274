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

  describe("with a secret that a wildcard or the mode deny would pass", function()
    local secrets = {
      DATABASE_URL = "postgres://u:pw@db/x",
      CACHE = "redis://:pw@cache:6379",
      SLASHED = "amqp://u:p/w@queue",
      SECOND = "http://a:80/x,http://u:pw@b",
      JDBC = "jdbc:mysql://db/x?user=u&Password=pw",
      ODBC = "Server=db;Uid=u;Pwd=pw",
    }
    for name in
      ("TOKEN API_KEY PGPASSWORD key SSH_KEY GOOGLE_CREDENTIALS SENTRY_DSN MYSQL_PWD NPMTOKEN"):gmatch("%S+")
    do
      secrets[name] = "hidden"
    end
    for name in ("SSHPASS TS_AUTHKEY API_KEY2 API_TOKENS DB_PW GIT_CONFIG_COUNT"):gmatch("%S+") do
      secrets[name] = "hidden"
    end
    local harmless = {
      BYPASS = "1",
      MAX_TOKENS = "9",
      MONKEY = "a",
      PWD = "/",
      TOKENIZERS_PARALLELISM = "false",
      REMOTE = "ssh://git@example.org:22/x",
      PACKAGE = "https://example.org:8443/@scope/name",
      PROXY = "http://proxy:3128",
    }

    it("leaves it out, and keeps what only looks alike", function()
      local deny, all = { mode = "deny", keys = {} }, { mode = "allow", keys = { "*" } }
      for _, passthrough in ipairs({ false, deny, all }) do
        assert.same({}, env.build({ pass = { "*" } }, secrets, passthrough or nil))
        assert.same(harmless, env.build({ pass = { "*" } }, harmless, passthrough or nil))
      end
    end)

    it("passes it if the profile or the request names it exactly", function()
      for name, value in pairs(secrets) do
        local only = { [name] = value }
        assert.same(only, env.build({ pass = { name } }, secrets))
        assert.same(only, env.build({ pass = { name } }, secrets, { mode = "deny", keys = {} }))
        assert.same(only, env.build({}, secrets, { mode = "allow", keys = { "*", name } }))
      end
    end)
  end)

  it("is the profile's list, less what it drops, for a session that asks for nothing", function()
    local profile =
      { session = { environment = "listed" }, env = { pass = { "TZ", "LC_*" }, drop = { "LC_NAME" } } }
    local caller = { TZ = "a", LC_ALL = "b", LC_NAME = "c", LC_TOKEN = "d", EDITOR = "e" }
    assert.same({ mode = "allow", keys = { "LC_ALL", "TZ" } }, env.default_passthrough(profile, caller))
  end)

  it("prefers what the profile sets to what it passes", function()
    assert.same({ TZ = "UTC" }, env.build({ pass = { "TZ" }, set = { TZ = "UTC" } }, { TZ = "CET" }))
  end)

  it("lacks a variable that is set to false, unless it is also passed", function()
    local rules = { pass = { "TZ" }, set = { TZ = false, LANG = false } }
    assert.same({ TZ = "CET" }, env.build(rules, { TZ = "CET", LANG = "C" }))
  end)
end)
