--- What Tab does. It looks names up, and never calls the user's code.
local display = require("cli.repl.display")
local pretty = require("cli.repl.pretty")

local M = {}

local MAX_SHOWN, MAX_PARENTS = 200, 8
local KEYWORDS =
  "break do else elseif end false for function if in local nil not repeat return then true until while"

---@class repl.Hints
---@field arguments table<string, fun(): string[]> by function or method: what its first string may be
---@field results table<string, table> by function: the methods of what it returns or lists

--- With those that it inherits.
---@param value any
---@return table<string, any>
local function members_of(value)
  local members = {}
  for _ = 1, MAX_PARENTS do
    for key, member in next, type(value) == "table" and value or {} do
      if pretty.is_name(key) and members[key] == nil and not key:find("^__") then
        members[key] = member
      end
    end
    local metatable = debug.getmetatable(value)
    value = metatable and rawget(metatable, "__index")
  end
  return members
end

--- The value of text such as `a.b[1]` at the end of `before`.
---@param before string
---@param environment table
---@param hints repl.Hints
---@return any
local function value_before(before, environment, hints)
  local called = before:match("([%a_][%w_]*)%s*%b()$") or before:match("([%a_][%w_]*)%s*%b()%b[]$")
  if called then
    return hints.results[called]
  end
  local value = environment
  for key in (before:match("[%a_][%w_.%[%]]*$") or "?"):gmatch("[^.%[%]]+") do
    value = tonumber(key) and type(value) == "table" and rawget(value, tonumber(key))
      or members_of(value)[key]
  end
  return value
end

---@param before string
---@param environment table
---@param hints repl.Hints
---@return table<string, string> endings by candidate: what follows it if it is the only one
---@return string typed
local function candidates(before, environment, hints)
  local endings = {}
  local called, quote, partial = before:match("([%a_][%w_]*)%s*%(?%s*([\"'])([^\"']*)$")
  if called and hints.arguments[called] then
    for _, name in ipairs(hints.arguments[called]()) do
      endings[name] = quote
    end
    return endings, partial
  elseif before:gsub('%b""', ""):gsub("%b''", ""):find("[\"']") then
    return endings, ""
  end
  local typed = before:match("[%w_]*$")
  local head = before:sub(1, #before - #typed)
  local separator = not head:find("%.%.$") and head:match("[.:]$")
  local owner = separator and value_before(head:sub(1, -2), environment, hints)
    or not separator and environment
  for name, member in pairs(members_of(owner)) do
    local is_function = type(member) == "function"
    endings[name] = is_function and "(" or separator ~= ":" and "" or nil
  end
  for keyword in (not separator and typed ~= "" and KEYWORDS or ""):gmatch("%a+") do
    endings[keyword] = ""
  end
  return endings, typed
end

---@param names string[]
---@return string
local function in_columns(names)
  local width, lines, count = 0, {}, math.min(#names, MAX_SHOWN)
  for index = 1, count do
    width = math.max(width, #names[index] + 2)
  end
  local rows = math.ceil(count / math.max(1, math.floor(display.width() / width)))
  for index = 1, count do
    local row = (index - 1) % rows + 1
    lines[row] = (lines[row] or "")
      .. names[index]
      .. (index + rows <= count and (" "):rep(width - #names[index]) or "")
  end
  lines[#lines + 1] = count < #names and ("and %d more"):format(#names - count) or nil
  return display.safe(table.concat(lines, "\n")) .. "\n"
end

---@param before string the line up to the cursor
---@param environment table
---@param hints repl.Hints
---@return string? addition, string? choices
function M.complete(before, environment, hints)
  local endings, typed = candidates(before, environment, hints)
  local names = {}
  for name in pairs(endings) do
    names[#names + 1] = name:sub(1, #typed) == typed and not name:find("%c") and name or nil
  end
  table.sort(names)
  if #names <= 1 then
    return names[1] and names[1]:sub(#typed + 1) .. endings[names[1]]
  end
  local shared = #typed
  while shared < #names[1] and names[1]:byte(shared + 1) == names[#names]:byte(shared + 1) do
    shared = shared + 1
  end
  if shared > #typed then
    return names[1]:sub(#typed + 1, shared)
  end
  return nil, in_columns(names)
end

return M
