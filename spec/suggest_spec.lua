local suggest = require("policy.suggest")

describe("suggestions", function()
  local NAMES = { "mode", "profile", "max_memory_bytes", "max_file_bytes" }

  it("see through typos, case and separators", function()
    assert.equal("mode", suggest.closest("mdoe", NAMES))
    assert.equal("profile", suggest.closest("profil", NAMES))
    assert.equal("max_file_bytes", suggest.closest("maxFileBytes", NAMES))
  end)

  it("complete a fragment", function()
    assert.equal("did you mean 'max_memory_bytes'?", suggest.hint("memory", NAMES))
  end)

  it("list what is valid when nothing is close", function()
    assert.equal("expected one of: a, b", suggest.hint("z", { b = true, a = true }))
    assert.is_nil(suggest.closest(("mode"):rep(1000), NAMES))
    assert.matches("none", suggest.hint("z", {}))
  end)

  it("keep a long list short", function()
    local names = {}
    for index = 1, 100 do
      names[index] = "tool" .. index
    end
    assert.matches("tool12 and 88 more$", suggest.hint("z", names))
  end)
end)
