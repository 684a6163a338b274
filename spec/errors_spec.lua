local errors = require("base.errors")

describe("errors.finally", function()
  local cleanups
  local function count()
    cleanups = cleanups + 1
  end

  before_each(function()
    cleanups = 0
  end)

  it("gives back every result, nils included", function()
    assert.same({ [2] = "b" }, { errors.finally(count, select, 2, "a", nil, "b") })
    assert.equal(1, cleanups)
  end)

  it("cleans up, and raises the very error that the body raised", function()
    local problem = errors.new("bad_input", "no")
    assert.equal(problem, select(2, pcall(errors.finally, count, error, problem)))
    assert.equal(1, cleanups)
  end)
end)
