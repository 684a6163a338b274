local outline = require("app.confined.outline")

describe("the outline of a Lua file", function()
  local TEXT = [==[
-- limits = { timeout_s = 1 }
local note = [[
  limits = { "}" ]] .. 'it\'s {'
local limits = {
  cpus = 2,
}
local profile = { limits = limits, ["read_only"] = {
  "/a", --[[ , ]]
  "/b",
}, run = function(a, b) local c, d = a, b if c then return d end end,
  env = { set = { A = "1" } } }
profile.limits.timeout_s = 5 * 60
table.insert(profile.read_only, "/c")
return profile
]==]

  for ending, name in pairs({ ["\n"] = "LF", ["\r\n"] = "CRLF", ["\r"] = "CR" }) do
    it("places keys, items and assignments, with " .. name, function()
      local found = outline.of((TEXT:gsub("\n", ending)))
      assert.equal(5, (found:line_of("limits.cpus", 2)))
      assert.equal(9, (found:line_of("read_only[2]", "/b")))
      assert.equal(11, (found:line_of("env.set.A", "1")))
      assert.equal(12, (found:line_of("limits.timeout_s", 300)))
      assert.equal(13, (found:line_of("read_only[3]", "/c")))
      assert.same({}, found.duplicates)
    end)
  end

  it("falls back on the key above, and then on the file's return", function()
    assert.same({ 11, true }, { outline.of(TEXT):line_of("env.pass[1]", "X") })
    assert.same({ 14, false }, { outline.of(TEXT):line_of("python") })
  end)

  it("tells branches apart by their value", function()
    local found = outline.of("if x then\nreturn { a = { b = 1 } }\nend\nreturn { a = { b = false } }")
    assert.same({ 2, 4 }, { (found:line_of("a.b", 1)), (found:line_of("a.b", false)) })
  end)

  it("finds a key that one table has twice, however it is written", function()
    local found = outline.of('return { a = 1, b = { a = 2 },\n["a"] = 3, ["x" .. 1] = 1, ["x" .. 2] = 2 }')
    assert.same({ { key = "a", line = 2, first_line = 1 } }, found.duplicates)
  end)
end)
