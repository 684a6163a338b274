local airlock = require("airlock")

describe("the app", function()
  it("lets anyone look an item up", function()
    local result = airlock.app():as("ada"):call("stock.lookup", { sku = "bolt" })
    assert.allowed(result)
    assert.equal(120, result.value.on_hand)
  end)

  it("refuses a call without its parameter", function()
    assert.denied(airlock.app():as("ada"):call("stock.lookup"), "missing_required")
  end)

  it("keeps the host's homes and the caller's keys from programs", function()
    local sandbox = airlock.app():sandbox()
    assert.denied(sandbox:read("/home"))
    assert.denied(sandbox:env("AWS_SECRET_ACCESS_KEY"))
  end)
end)
