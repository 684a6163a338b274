local addresses = require("relay.redis.address")
local contexts = require("host.scope.context")
local descriptor = require("app.descriptor")

describe("the URL of a Redis server", function()
  it("gives the place, the database and the credentials", function()
    for url, expected in pairs({
      ["redis://cache"] = { host = "cache", port = 6379, shown = "cache:6379" },
      ["REDIS://cache:7000/"] = { host = "cache", port = 7000, shown = "cache:7000" },
      ["redis://[::1]/2"] = { host = "::1", port = 6379, database = "2", shown = "[::1]:6379" },
      ["redis://:a@b%2F@h:1"] = { host = "h", port = 1, password = "a@b/", shown = "h:1" },
      ["redis://u:p:q@h"] = { host = "h", port = 6379, username = "u", password = "p:q", shown = "h:6379" },
      ["unix:///run/r@1.sock"] = { path = "/run/r@1.sock", shown = "/run/r@1.sock" },
    }) do
      assert.same(expected, (addresses.parse(url)), url)
    end
  end)

  it("is refused without being repeated", function()
    -- stylua: ignore
    for _, url in ipairs({
      "hunter2:6379", "http://hunter2", "rediss://:hunter2@h", "redis://hunter2@h", "redis://:hunter2@",
      "redis://:hunter2@h:0", "redis://:hunter2@h:65536", "redis://h?password=hunter2", "unix://hunter2",
    }) do
      local address, message = addresses.parse(url)
      assert.is_nil(address, url)
      assert.is_nil(message:find("hunter2"), url)
    end
  end)
end)

describe("the descriptor's named services", function()
  it("names what is wrong, with its line", function()
    local entry = "agents: {main: {tools: [{kind: named_service, namespaces: {mail: %s}}]}}"
    for text, complaint in pairs({
      [entry:format("{allowed: [object.serach]}")] = "did you mean 'object.search'?",
      [entry:format("{allowed: [object.action.]}")] = "there is no operation",
      [entry:format("{timeout_s: 0}")] = "above zero",
      ["data_bus: {url: 'rediss://h'}"] = "TLS is not supported",
      ["data_bus: {url: 'redis://h', lease_s: 0.001}"] = "from 0.1 to 3600",
      ["data_bus: {url: 'redis://:{secret:bus}@h'}"] = "names no secret",
      ["services: {mail: {ref: mail.py}}"] = "is not a Lua module",
    }) do
      local app, message = descriptor.parse("config:\n  " .. text, "app.yaml")
      assert.is_nil(app, text)
      assert.matches("^app%.yaml:2: ", message)
      assert.matches(complaint, message, 1, true)
    end
  end)
end)

describe("the context's selection of namespaces", function()
  it("must have the descriptor's shape", function()
    local faulty = { "[]", '{"a": ["x"]}', '{"a": {"alowed": []}}', '{"a": {"allowed": [1]}}' }
    for _, namespaces in ipairs(faulty) do
      local context, message = contexts.parse('{"client_policy": {"namespaces": ' .. namespaces .. "}}", "c")
      assert.is_nil(context, namespaces)
      assert.matches("client_policy.namespaces", message, 1, true)
    end
  end)
end)
