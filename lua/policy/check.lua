--- Checks the tables that people write in Lua: profiles, system call rules and tool definitions.
--- A checker takes a value and its name. It returns the value to use, or raises a message that names it.
--- Given a list of faults, a table's checker adds those of its members, and returns the sound ones.
local suggest = require("policy.suggest")

local M = {}

local MAX_RAISED = 50

---@alias check.Checker fun(value: any, name: string, faults: check.Fault[]?): any
---@alias check.Fault {name: string, value: any, message: string}

--- What is known of the file that a value came from.
---@class check.Origin
---@field line_of (fun(name: string, value: any): integer)?
---@field report fun(message: string)? takes each fault; without it, they are raised together

---@param checker check.Checker
---@param value any
---@param name string
---@param faults check.Fault[]?
---@return any
local function check_member(checker, value, name, faults)
  if not faults then
    return checker(value, name)
  end
  local ok, checked = pcall(checker, value, name, faults)
  if ok then
    return checked
  end
  faults[#faults + 1] = { name = name, value = value, message = tostring(checked) }
end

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
    local wanted = ('"' .. table.concat(choices, '", "') .. '"'):gsub(', ("[^"]*")$', " or %1")
    local _, message = pcall(M.reject, name, wanted, value)
    local closest = suggest.closest(value, choices)
    error(closest and message .. "; did you mean '" .. closest .. "'?" or message, 0)
  end
end

---@param item check.Checker
---@return check.Checker
function M.list(item)
  return function(value, name, faults)
    if type(value) ~= "table" then
      M.reject(name, "a list in braces", value)
    end
    local items, index = {}, 0
    for _ in pairs(value) do
      index = index + 1
      if value[index] == nil then
        error(name .. " must be a plain list, without keys or gaps", 0)
      end
      items[#items + 1] = check_member(item, value[index], name .. "[" .. index .. "]", faults)
    end
    return items
  end
end

--- A table with string keys. `checker_for` gives each key's checker, or raises.
---@param checker_for fun(key: string, name: string): check.Checker
---@return check.Checker
function M.map(checker_for)
  return function(value, name, faults)
    if type(value) ~= "table" then
      M.reject(name, "a table", value)
    end
    local checked = {}
    for key, item in pairs(value) do
      local function checker(_, item_name)
        if type(key) ~= "string" then
          error(
            (name == "" and "the table" or name) .. " must have only named keys, as in { key = value }",
            0
          )
        end
        return checker_for(key, item_name)(item, item_name, faults)
      end
      checked[key] = check_member(checker, item, (name == "" and "" or name .. ".") .. tostring(key), faults)
    end
    return checked
  end
end

--- A table with known keys, so that a misspelt one is never silently without effect.
---@param fields table<string, check.Checker>
---@param required string[]?
---@param advise (fun(key: string): string?)? on an unknown key, before any guess at its spelling
---@return check.Checker
function M.record(fields, required, advise)
  local check_fields = M.map(function(key, name)
    return fields[key]
      or error("unknown key '" .. name .. "'; " .. (advise and advise(key) or suggest.hint(key, fields)), 0)
  end)
  return function(value, name, faults)
    local count = faults and #faults
    local record = check_fields(value, name, faults)
    -- A misspelt key is one mistake: it should not be reported as missing too.
    for _, key in ipairs(count == (faults and #faults) and required or {}) do
      if record[key] == nil then
        error(name .. " has no '" .. key .. "'", 0)
      end
    end
    return record
  end
end

--- A record whose keys must also agree with each other. `finish` sees it only if each of them is sound.
---@param record check.Checker
---@param finish fun(checked: table, name: string): any
---@return check.Checker
function M.and_then(record, finish)
  return function(value, name, faults)
    local count = faults and #faults
    local checked = record(value, name, faults)
    return count == (faults and #faults) and finish(checked, name) or nil
  end
end

---@param faults check.Fault[]
---@param file string
---@param origin check.Origin
---@return string[] messages in the order of the file
local function describe(faults, file, origin)
  local lines, messages = {}, {}
  for _, fault in ipairs(faults) do
    lines[fault] = origin.line_of and origin.line_of(fault.name, fault.value) or 0
  end
  table.sort(faults, function(a, b)
    return lines[a] < lines[b] or lines[a] == lines[b] and a.message < b.message
  end)
  for index, fault in ipairs(faults) do
    messages[index] = file .. (lines[fault] > 0 and ":" .. lines[fault] or "") .. ": " .. fault.message
  end
  return messages
end

--- Checks what a file returned. Raises a line for each fault, which starts with its place.
---@param checker check.Checker
---@param value any
---@param file string
---@param origin check.Origin?
---@return any
function M.file(checker, value, file, origin)
  local faults, checked = {}, nil
  if type(value) == "table" then
    checked = check_member(checker, value, "", faults)
  else
    local found = value == nil and "nothing" or "a " .. type(value)
    faults[1] =
      { name = "", message = "the file must return a table, not " .. found .. "; write return { ... }" }
  end
  origin = origin or {}
  local messages = describe(faults, file, origin)
  if messages[1] and not origin.report then
    error(table.concat(messages, "\n", 1, math.min(#messages, MAX_RAISED)), 0)
  end
  for _, message in ipairs(messages) do
    origin.report(message)
  end
  return checked or {}
end

return M
