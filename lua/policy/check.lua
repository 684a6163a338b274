--- Checks the tables that people write in Lua: profiles, system call rules and tool definitions.
--- A checker takes a value and its name. It returns the value to use, or raises a message that names it.
local suggest = require("policy.suggest")

local M = {}

---@alias check.Checker fun(value: any, name: string): any

---@param name string
---@param wanted string
---@param value any
function M.reject(name, wanted, value)
  local shown = type(value) == "string" and "'" .. value .. "'"
    or (type(value) == "table" or type(value) == "function") and "a " .. type(value)
    or tostring(value)
  error(string.format("%s must be %s, not %s", name == "" and "the value" or name, wanted, shown), 0)
end

---@param wanted string what to call the values that pass
---@param passes fun(value: any): any
---@return check.Checker
function M.where(wanted, passes)
  return function(value, name)
    if not passes(value) then
      M.reject(name, wanted, value)
    end
    return value
  end
end

---@param lua_type type
---@return check.Checker
function M.of_type(lua_type)
  return M.where("a " .. lua_type, function(value)
    return type(value) == lua_type
  end)
end

---@param wanted string
---@param pattern string
---@return check.Checker
function M.matching(wanted, pattern)
  return M.where(wanted, function(value)
    return type(value) == "string" and value:find(pattern)
  end)
end

M.text = M.matching("a string", "^%Z*$")

---@param choices string[]
---@return check.Checker
function M.one_of(choices)
  return function(value, name)
    for _, choice in ipairs(choices) do
      if value == choice then
        return value
      end
    end
    M.reject(name, '"' .. table.concat(choices, '" or "') .. '"', value)
  end
end

---@param item check.Checker
---@return check.Checker
function M.list(item)
  return function(value, name)
    if type(value) ~= "table" then
      M.reject(name, "a list in braces", value)
    end
    local items = {}
    for _ in pairs(value) do
      local index = #items + 1
      if value[index] == nil then
        error(name .. " must be a plain list, without keys or gaps", 0)
      end
      items[index] = item(value[index], name .. "[" .. index .. "]")
    end
    return items
  end
end

--- A table with string keys. `checker_for` gives each key's checker, or raises.
---@param checker_for fun(key: string, name: string): check.Checker
---@return check.Checker
function M.map(checker_for)
  return function(value, name)
    if type(value) ~= "table" then
      M.reject(name, "a table", value)
    end
    local checked = {}
    for key, item in pairs(value) do
      if type(key) ~= "string" then
        error((name == "" and "the table" or name) .. " must have only named keys, as in { key = value }", 0)
      end
      local item_name = name == "" and key or name .. "." .. key
      checked[key] = checker_for(key, item_name)(item, item_name)
    end
    return checked
  end
end

--- A table with known keys, so that a misspelt one is never silently without effect.
---@param fields table<string, check.Checker>
---@param required string[]?
---@return check.Checker
function M.record(fields, required)
  local check_fields = M.map(function(key, name)
    return fields[key] or error("unknown key '" .. name .. "'; " .. suggest.hint(key, fields), 0)
  end)
  return function(value, name)
    local record = check_fields(value, name)
    for _, key in ipairs(required or {}) do
      if record[key] == nil then
        error(name .. " has no '" .. key .. "'", 0)
      end
    end
    return record
  end
end

--- Checks what a file returned, and puts the file's name before any complaint.
---@param checker check.Checker
---@param value any
---@param file string
---@return any
function M.file(checker, value, file)
  if type(value) ~= "table" then
    M.reject(file .. ": what the file returns", "a table", value)
  end
  local ok, checked = pcall(checker, value, "")
  return ok and checked or error(file .. ": " .. checked, 0)
end

return M
