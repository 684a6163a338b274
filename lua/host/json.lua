--- JSON that loses nothing: `[]` and `{}`, null, 64-bit integers, whole floats, NUL and bytes all survive.
local native = require("native.json")
local number = require("host.json.number")
local values = require("host.json.values")

local M = {}

M.null = native.null
M.is_utf8 = native.is_utf8
M.repair = native.repair
M.array = values.array
M.bytes = values.bytes
M.type = values.type
M.exact = values.exact
M.number = number.box
M.tonumber = number.to_double

--- The document `false` decodes to false, so compare the result with nil.
---@param text string
---@param options json.DecodeOptions?
---@return any value, string? message
function M.decode(text, options)
  return require("host.json.decode").decode(text, options or {})
end

---@param value any
---@param options json.EncodeOptions?
---@return string? text, string? message, "too_large"? code
function M.encode(value, options)
  return require("host.json.encode").encode(value, options or {})
end

return M
