local text = require("base.text")

describe("a text file", function()
  it("loses its UTF-8 byte order mark and nothing else", function()
    assert.equal("a\r\n\255", text.from_file_bytes("\239\187\191a\r\n\255"))
    assert.equal("", text.from_file_bytes(""))
  end)

  it("is converted from UTF-16 in either byte order", function()
    assert.equal("aé€😀", text.from_file_bytes("\xFF\xFEa\0\xE9\0\xAC\x20\x3D\xD8\x00\xDE"))
    assert.equal("aé€😀", text.from_file_bytes("\xFE\xFF\0a\0\xE9\x20\xAC\xD8\x3D\xDE\x00"))
    assert.equal("", text.from_file_bytes("\xFF\xFE"))
  end)

  it("is refused when it is damaged UTF-16, or UTF-32", function()
    for bytes, cause in pairs({
      ["\xFF\xFEa"] = "middle of a character",
      ["\xFF\xFE\x3D\xD8"] = "lone surrogate at byte 3",
      ["\xFE\xFF\0a\xDE\x00\0b"] = "lone surrogate at byte 5",
      ["\xFF\xFE\0\0a\0\0\0"] = "UTF-32",
    }) do
      local converted, message = text.from_file_bytes(bytes)
      assert.is_nil(converted)
      assert.matches(cause, message, 1, true)
    end
  end)
end)
