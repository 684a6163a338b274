local pathname = require("base.pathname")

describe("pathname.is_within", function()
  it("takes a directory itself and what lies beneath it", function()
    for _, pair in ipairs({ { "/a", "/a" }, { "/a/b", "/a" }, { "/a/b/c", "/a/b" }, { "/a", "/" } }) do
      assert.is_true(pathname.is_within(unpack(pair)))
    end
  end)

  it("does not take a longer name, a parent or a neighbour", function()
    for _, pair in ipairs({ { "/ab", "/a" }, { "/a", "/a/b" }, { "/b/c", "/a" }, { "/", "/a" } }) do
      assert.is_false(pathname.is_within(unpack(pair)))
    end
  end)
end)
