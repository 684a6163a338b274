local content = require("host.execution.content")

local function judge(name, bytes, is_json)
  return { content.judge(name, { head = bytes, tail = bytes, is_json = is_json }) }
end

describe("a file's content", function()
  for name, case in pairs({
    ["a.png"] = { "image/png", "\137PNG\r\n\26\n..IEND", "\137PNG\r\n\26\n..", "IEND" },
    ["a.JPG"] = { "image/jpeg", "\255\216\255..\255\217", "\255\216\255.." },
    ["a.pdf"] = { "application/pdf", "%PDF-1.7 %%EOF\n", "%PDF-1.7", "%%EOF" },
    ["a.zip"] = { "application/zip", "PK\3\4..PK\5\6", "PK\3\4..", "a,b" },
    ["a.svg"] = { "image/svg+xml", "\239\187\191 <svg/>\n", "<svg><g", "<html/>", "svg>" },
    ["a.csv"] = { "text/csv", "caf\233,1", "a\0b" },
    ["a.txt"] = { "text/plain", "\255\254a\0", "a\0" },
  }) do
    it("must be whole and of the kind that " .. name .. " promises", function()
      assert.same({ case[1], true }, judge(name, case[2]))
      for index = 3, #case do
        assert.same({ case[1], false }, judge(name, case[index]))
      end
    end)
  end

  it("is JSON only if all of it is", function()
    assert.same({ "application/json", true }, judge("a.json", "{}", true))
    assert.same({ "application/json", false }, judge("a.json", "{}", false))
  end)

  it("may be anything without a known extension", function()
    for _, name in ipairs({ "png", "a.png.bak", "a.png/b" }) do
      assert.same({ "application/octet-stream", true }, judge(name, "\0"))
    end
  end)
end)
