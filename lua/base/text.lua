--- Text files as editors save them.
local M = {}

---@param code integer
---@return string
local function utf8_character(code)
  if code < 0x80 then
    return string.char(code)
  end
  local tail, lead_room = "", 0x40
  repeat
    tail = string.char(0x80 + code % 0x40) .. tail
    code, lead_room = math.floor(code / 0x40), lead_room / 2
  until code < lead_room
  return string.char(0x100 - 2 * lead_room + code) .. tail
end

---@param bytes string
---@param at integer
---@param big_endian boolean
---@return integer
local function code_unit(bytes, at, big_endian)
  local first, second = bytes:byte(at, at + 1)
  return big_endian and first * 256 + second or second * 256 + first
end

---@param bytes string
---@param big_endian boolean
---@return string? text, string? message
local function from_utf16(bytes, big_endian)
  if #bytes % 2 ~= 0 then
    return nil, "the file is UTF-16 but ends in the middle of a character; save it as UTF-8"
  end
  local characters, at = {}, 3
  while at < #bytes do
    local code = code_unit(bytes, at, big_endian)
    if code >= 0xD800 and code <= 0xDFFF then
      local low = at + 2 < #bytes and code_unit(bytes, at + 2, big_endian) or 0
      if code >= 0xDC00 or low < 0xDC00 or low > 0xDFFF then
        return nil, "the file is UTF-16 with a lone surrogate at byte " .. at .. "; save it as UTF-8"
      end
      code, at = 0x10000 + (code - 0xD800) * 0x400 + (low - 0xDC00), at + 2
    end
    characters[#characters + 1], at = utf8_character(code), at + 2
  end
  return table.concat(characters)
end

--- Strips a UTF-8 byte order mark, and converts UTF-16 that has one. Anything else is returned unchecked.
---@param bytes string
---@return string? text, string? message
function M.from_file_bytes(bytes)
  local start = bytes:sub(1, 4)
  if start == "\255\254\0\0" or start == "\0\0\254\255" then
    return nil, "the file is UTF-32; save it as UTF-8"
  elseif start:find("^\255\254") or start:find("^\254\255") then
    return from_utf16(bytes, start:byte(1) == 254)
  end
  return start:find("^\239\187\191") and bytes:sub(4) or bytes
end

return M
