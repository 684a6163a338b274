local secrets = require("supervisor.secrets")

describe("the secret scrubber", function()
  it("replaces every occurrence with the secret's name", function()
    local scrub = secrets.scrubber({ key = "hunter2" })
    assert.equal("[secret:key][secret:key] and [secret:key]", scrub("hunter2hunter2 and hunter2"))
  end)

  it("takes a secret literally, not as a pattern", function()
    assert.equal("abc1 [secret:key]", secrets.scrubber({ key = "a.c%d" })("abc1 a.c%d"))
  end)

  it("leaves nothing of a secret that contains another", function()
    local scrub = secrets.scrubber({ short = "1234", long = "xx1234yy" })
    assert.equal("[secret:long] [secret:short]", scrub("xx1234yy 1234"))
  end)

  it("leaves nothing of secrets that overlap", function()
    assert.equal("[secret:a][secret:b]", secrets.scrubber({ a = "abcdefgh12", b = "gh1234" })("abcdefgh1234"))
  end)

  it("does not scrub its own markers", function()
    assert.equal("[secret:a]", secrets.scrubber({ a = "longervalue", b = "secret" })("longervalue"))
  end)
end)
