local json = require("base.json")
local native = require("native.json")
local values = require("base.json.values")

-- stylua: ignore
local SCALARS = {
  "", "a", "b", "ab", "é", "\255", "a\0", '"', "\\", "\127", "$bytes", "secret", ("x"):rep(900), 0,
  -1 / math.huge, 7, -7, 2 ^ 53, -2 ^ 53, 2 ^ 54, 0.5, 0 / 0, math.huge, true, false, json.null,
  json.bytes("a"), json.number("1.0"), json.decode("[1.0]"), print,
  "a\nb\\\"", "\t", -1.675, 0.001, 0.1 + 0.2, 1e-7, 1e13 + 0.5, 1e14 - 0.25,
}

local function pick()
  return SCALARS[math.random(#SCALARS)]
end

local function random_value(depth)
  local kind = depth > 0 and math.random(4) or 4
  if kind == 4 then
    return pick()
  end
  local container = kind == 1 and json.array() or {}
  for index = 1, math.random(0, 3) do
    local key = kind == 3 and SCALARS[math.random(14)] or math.random(8) == 1 and index + 1 or index
    container[key] = random_value(depth - 1)
  end
  return container
end

local function filter(text)
  return (text:gsub("secret", "*"))
end

describe("the short cut for plain JSON", function()
  it("writes just what the full encoder does, or nothing", function()
    math.randomseed(11)
    local taken = 0
    for _ = 1, 20000 do
      local value = random_value(3)
      local text = native.encode_plain(value, filter, values.Array, values.float_keys)
      if text then
        taken = taken + 1
        -- With `binary`, the short cut is not tried.
        assert.equal(json.encode(value, { filter = filter, bytes = true, binary = {} }), text)
      end
    end
    assert.is_true(taken > 5000)
  end)

  it("leaves what is wide, deep or cyclic to the full encoder", function()
    local wide, cyclic = {}, {}
    for index = 1, 33 do
      wide["k" .. index] = index
    end
    cyclic[1] = cyclic
    assert.same(wide, json.decode(json.encode(wide)))
    assert.is_nil((json.encode(cyclic)))
    assert.is_nil((json.encode({ { { 1 } } }, { max_depth = 2 })))
  end)
end)
