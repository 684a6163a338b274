--- JSON numbers: their text, and a box for those that a Lua number cannot carry.
local native = require("native.json")

local M = {}

local LARGEST_EXACT = 2 ^ 53
local LARGEST_EXACT_DIGITS = "9007199254740992"
local SMALLEST_NORMAL = 2 ^ -1022

---@class json.Number
---@field text string the number as JSON writes it
local Box = {}

---@param value any
---@return boolean
function M.is_box(value)
  return getmetatable(value) == Box
end

---@param text string
---@return boolean
function M.is_integer_text(text)
  return not text:find("[.eE]")
end

--- True for a double that reads as an integer. -0.0 does not, since an integer has no sign of zero.
---@param value number
---@return boolean
function M.is_integer(value)
  return value % 1 == 0 and math.abs(value) <= LARGEST_EXACT and (value ~= 0 or 1 / value > 0)
end

--- The double for a JSON number, or nil if that would round an integer or overflow.
---@param text string
---@return number?
function M.faithful_double(text)
  local digits = text:match("^%-?(%d+)$")
  local longest = #LARGEST_EXACT_DIGITS
  if digits and (#digits > longest or #digits == longest and digits > LARGEST_EXACT_DIGITS) then
    return nil
  end
  local value = native.to_double(text)
  return math.abs(value) < math.huge and value or nil
end

--- The shortest text that reads back as this finite double, and as a float.
---@param value number
---@return string
function M.float_text(value)
  local text
  -- Fifteen digits find every shorter form too, except among the less precise subnormals.
  for digits = math.abs(value) < SMALLEST_NORMAL and 1 or 15, 17 do
    text = string.format("%." .. digits .. "g", value)
    if tonumber(text) == value then
      break
    end
  end
  return M.is_integer_text(text) and text .. ".0" or text
end

--- The digits of an int64_t or uint64_t. Reading them from its text spares loading the FFI library.
---@param cdata any
---@return string?
function M.cdata_text(cdata)
  return tostring(cdata):match("^(%-?%d+)U?LL$")
end

---@param text any
---@return boolean
function M.is_text(text)
  return type(text) == "string" and text:find("^%-?%d%S*$") ~= nil and native.scan(text, 0, 1) ~= nil
end

--- A number that is written exactly as `text`.
---@param text string
---@return json.Number
function M.box(text)
  if not M.is_text(text) then
    error("json.number needs a JSON number as a string, not '" .. tostring(text) .. "'", 2)
  end
  return setmetatable({ text = text }, Box)
end

--- The nearest double for a number of any kind, and nil for anything else.
---@param value any
---@return number?
function M.to_double(value)
  if type(value) == "number" then
    return value
  end
  local text = M.is_box(value) and value.text or type(value) == "cdata" and M.cdata_text(value)
  return text and native.to_double(text) or nil
end

---@param value any
---@return any
local function operand(value)
  if not M.is_box(value) then
    return value
  end
  return M.faithful_double(value.text)
    or error(value.text .. " is too large for exact arithmetic; use tostring, or json.tonumber to round", 3)
end

function Box.__add(a, b)
  return operand(a) + operand(b)
end

function Box.__sub(a, b)
  return operand(a) - operand(b)
end

function Box.__mul(a, b)
  return operand(a) * operand(b)
end

function Box.__div(a, b)
  return operand(a) / operand(b)
end

function Box.__mod(a, b)
  return operand(a) % operand(b)
end

function Box.__pow(a, b)
  return operand(a) ^ operand(b)
end

function Box.__unm(a)
  return -operand(a)
end

function Box.__lt(a, b)
  return operand(a) < operand(b)
end

function Box.__le(a, b)
  return operand(a) <= operand(b)
end

function Box.__eq(a, b)
  local value = M.faithful_double(a.text)
  return a.text == b.text or value ~= nil and value == M.faithful_double(b.text)
end

function Box.__tostring(box)
  return box.text
end

function Box.__concat(a, b)
  return (M.is_box(a) and a.text or a) .. (M.is_box(b) and b.text or b)
end

return M
