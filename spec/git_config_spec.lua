local git_config = require("policy.git_config")

--- In the form of `git config --list --null`. Versions of git differ in which blanks they make spaces.
local function listed(text)
  local settings, lines = git_config.parse(text), {}
  for index, setting in ipairs(settings or {}) do
    lines[index] = setting.name .. (setting.value == true and "" or "\n" .. setting.value) .. "\0"
  end
  return settings and (table.concat(lines):gsub("[\t\r]", " "))
end

local function listed_by_git(text)
  local path = os.tmpname()
  local file = assert(io.open(path, "wb"))
  file:write(text)
  file:close()
  local git = assert(io.popen("git config --list --null -f " .. path .. " 2>/dev/null && echo ok"))
  local output = git:read("*a")
  git:close()
  os.remove(path)
  return output:sub(-3) == "ok\n" and output:sub(1, -4):gsub("[\t\r]", " ") or nil
end

-- stylua: ignore
local PIECES = {
  "\n", "\n", "\r\n", "\r", " ", "\t", "\v", "\nKey = ", "\nk=", "k", "v-1", "=", '"', '""', '"a ;b"',
  "\\", "\\\n", "\\\r\n", "\\n", '\\"', "\\\\", "#", ";",
  "[b]", "[B.C]", '[b "C\\"\\d"]', '[b.c\t""]', "[", "]", "\255",
}

describe("git's configuration syntax", function()
  it("is read as git reads it", function()
    for _, text in ipairs({
      "\239\187\191[a]k=v",
      "\239\187[a]k=v",
      "[a][b] k = v # c \\\nl",
      "[a]\r\nk\r\nl = a\\\r\n  b \r\n",
      '[a]k = "" a " b " \\',
      '[a "b" ]k',
      "[a]k ;c",
      "[]k",
      '[ "b"]k',
    }) do
      assert.equal(listed_by_git(text), listed(text), text)
    end
  end)

  it("is read as git reads it when it is random", function()
    math.randomseed(1)
    local valid = 0
    for _ = 1, tonumber(os.getenv("GIT_CONFIG_CASES")) or 300 do
      local text = "[a]k="
      for _ = 1, math.random(12) do
        text = text .. PIECES[math.random(#PIECES)]
      end
      local expected = listed_by_git(text)
      assert.equal(expected, listed(text), ("%q"):format(text))
      valid = valid + (expected and 1 or 0)
    end
    assert.is_true(valid > 50)
  end)

  it("excludes NUL bytes, keys without a section, and outsized files", function()
    assert.is_nil(listed('[core "\0"]k'))
    assert.is_nil(listed("k = v"))
    assert.is_nil(listed("[a]" .. ("k\n"):rep(20001)))
    assert.is_nil(listed("[" .. ("a"):rep(1025) .. "]k"))
  end)
end)
