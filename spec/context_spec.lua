local context = require("host.scope.context")
local json = require("base.json")

local function assert_refused(text, cause)
  local parsed, message = context.parse(text, "context.json")
  assert.is_nil(parsed)
  assert.matches("^context.json: ", message)
  assert.matches(cause, message, 1, true)
end

describe("the portable context", function()
  it("keeps every part, with or without a byte order mark", function()
    local text = [[{"request": {"tenant": "t", "project": "p", "user": "u1", "roles": [], "turn": "turn_7",
      "permissions": ["stock:read"], "identity_authority": "sso", "session": "s", "conversation": "c"},
      "app_call": {"id": 9007199254740993}, "discovery": {}, "client_policy": {}, "accounting": {},
      "disabled_tools": ["stock.purge"]}]]
    assert.equal(json.encode(json.decode(text)), json.encode(context.parse(text, "c")))
    assert.same(context.parse(text, "c"), context.parse("\239\187\191" .. text, "c"))
  end)

  it("treats null as absent and fills in the lists", function()
    local empty = '{"app_call":{},"disabled_tools":[],"request":{"permissions":[],"roles":[]}}'
    assert.equal(empty, json.encode(context.empty()))
    assert.equal(empty, json.encode(context.parse('{"request": {"user": null}, "app_call": null}', "c")))
  end)

  it("refuses unknown keys, with a suggestion", function()
    assert_refused('{"disable_tools": []}', "did you mean 'disabled_tools'?")
    assert_refused('{"request": {"usr": "u"}}', "'request.usr'; did you mean 'user'?")
    assert_refused('{"user": "u"}', "belongs under request")
  end)

  it("refuses wrong types", function()
    assert_refused("false", "the context must be an object")
    assert_refused('{"request": []}', "request must be an object, not a list")
    assert_refused('{"request": {"user": 7}}', "request.user must be a string")
    assert_refused('{"disabled_tools": "a.b"}', "disabled_tools must be a list")
    assert_refused('{"request": {"roles": ["a", null]}}', "item 2 of request.roles")
  end)

  it("refuses a turn that is not one path component", function()
    for _, turn in ipairs({ "", "..", "a/b", "a\0b", ("a"):rep(201) }) do
      assert_refused(json.encode({ request = { turn = turn } }), "request.turn")
    end
  end)

  it("refuses what is empty, malformed, too deep or too large", function()
    assert_refused("", "text ends")
    assert_refused('{"app_call": {},\n "app_call": {}}', "line 2")
    assert_refused(("["):rep(33), "32 levels")
    assert_refused((" "):rep(context.MAX_BYTES) .. "{}", "1 MiB")
  end)
end)
