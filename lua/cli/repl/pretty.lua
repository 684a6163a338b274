--- Any Lua value as text that reads as Lua, with keys in order and nothing that could drive a terminal.
local json = require("base.json")
local limits = require("policy.limits")
local terminal = require("base.terminal")

local M = {}

local MAX_DEPTH = 12
local ESCAPES = { ["\n"] = "\\n", ["\t"] = "\\t", ['"'] = '\\"', ["\\"] = "\\\\" }

---@param text string
---@return string
local function quote(text)
  return '"' .. terminal.harmless((text:gsub('[\n\t"\\]', ESCAPES))) .. '"'
end

---@param key any
---@return boolean
function M.is_name(key)
  return type(key) == "string" and key:find("^[%a_][%w_]*$") ~= nil and loadstring("local " .. key) ~= nil
end

--- Nil for a table that is to be taken apart.
---@param value any
---@return string?
local function atom(value)
  local metatable = getmetatable(value)
  if type(value) == "string" then
    return quote(value)
  elseif type(value) == "number" then
    return value % 1 == 0 and math.abs(value) <= 2 ^ 53 and ("%d"):format(value) or tostring(value)
  elseif type(value) == "userdata" and value == json.null then
    return "json.null"
  elseif type(value) == "table" and json.type(value) == "bytes" then
    return "json.bytes(" .. quote(value.data) .. ")"
  elseif type(value) ~= "table" or type(metatable) == "table" and rawget(metatable, "__tostring") then
    return terminal.harmless(tostring(value))
  end
end

---@param a any
---@param b any
---@return boolean
local function comes_before(a, b)
  if type(a) ~= type(b) then
    return type(a) < type(b)
  end
  return (type(a) == "string" or type(a) == "number") and a < b
end

---@param value table
---@return any[] keys, integer length of the list at its start
local function keys_of(value)
  local keys, others, length = {}, {}, 0
  while rawget(value, length + 1) ~= nil do
    length = length + 1
    keys[length] = length
  end
  for key in next, value do
    others[#others + 1] = keys[key] == nil and { key } or nil
  end
  table.sort(others, function(a, b)
    return comes_before(a[1], b[1])
  end)
  for index, other in ipairs(others) do
    keys[length + index] = other[1]
  end
  return keys, length
end

---@class repl.Layout
---@field width number
---@field max_items number of one table
---@field package within table<table, true>?
---@field package left number? items that may still be shown, in all

--- Short items share lines.
---@param items string[]
---@param indent string
---@param width number
---@return string[]
local function fill(items, indent, width)
  local lines = {}
  for _, item in ipairs(items) do
    if lines[1] and #indent + #lines[#lines] + #item + 1 <= width then
      lines[#lines] = lines[#lines] .. " " .. item
    else
      lines[#lines + 1] = item
    end
  end
  return lines
end

---@param value any
---@param layout repl.Layout
---@param indent string
---@param taken integer columns before it on its line
---@return string
local function format(value, layout, indent, taken)
  local text = atom(value)
  if text then
    return text
  elseif layout.within[value] or #indent >= 2 * MAX_DEPTH or layout.left <= 0 then
    return layout.within[value] and "<cycle>" or "{...}"
  end
  layout.within[value] = true
  local keys, length = keys_of(value)
  local inner, items, lines, is_flat_list = indent .. "  ", {}, {}, #keys == length
  for index = 1, math.min(#keys, layout.max_items) do
    local key, item = keys[index], rawget(value, keys[index])
    local label = index <= length and ""
      or M.is_name(key) and key .. " = "
      or "[" .. (atom(key) or tostring(key)) .. "] = "
    local is_size = type(item) == "number" and item >= 1024 and label:find("_bytes = $")
    items[index] = label .. format(item, layout, inner, #inner + #label + 1)
    lines[index] = items[index] .. "," .. (is_size and " -- " .. limits.format_size(item) or "")
    is_flat_list, layout.left = is_flat_list and type(item) ~= "table", layout.left - 1
  end
  layout.within[value] = nil
  local whole = items[1] and "{ " .. table.concat(items, ", ") .. " }" or "{}"
  if #items == #keys and taken + #whole <= layout.width and not whole:find("\n", 1, true) then
    return whole
  end
  lines = is_flat_list and fill(lines, inner, layout.width) or lines
  lines[#lines + 1] = #items < #keys and ("-- and %d more"):format(#keys - #items) or nil
  return "{\n" .. inner .. table.concat(lines, "\n" .. inner) .. "\n" .. indent .. "}"
end

---@param value any
---@param layout repl.Layout
---@return string
function M.format(value, layout)
  local own =
    { width = layout.width, max_items = layout.max_items, within = {}, left = 10 * layout.max_items }
  return format(value, own, "", 0)
end

---@param value any
---@return string
function M.line(value)
  return M.format(value, { width = math.huge, max_items = math.huge })
end

return M
