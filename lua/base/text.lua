--- Text files as editors save them.
local native = require("native.json")

local M = {}

---@param bytes string
---@return string? text, string? message
local function from_utf16(bytes)
  if #bytes % 2 ~= 0 then
    return nil, "the file is UTF-16 but ends in the middle of a character; save it as UTF-8"
  end
  local text, at = native.from_utf16(bytes)
  if not text then
    return nil, "the file is UTF-16 with a lone surrogate at byte " .. at .. "; save it as UTF-8"
  end
  return text
end

--- Strips a UTF-8 byte order mark, and converts UTF-16 that has one. Anything else is returned unchecked.
---@param bytes string
---@return string? text, string? message
function M.from_file_bytes(bytes)
  local start = bytes:sub(1, 4)
  if start == "\255\254\0\0" or start == "\0\0\254\255" then
    return nil, "the file is UTF-32; save it as UTF-8"
  elseif start:find("^\255\254") or start:find("^\254\255") then
    return from_utf16(bytes)
  end
  return start:find("^\239\187\191") and bytes:sub(4) or bytes
end

return M
