--- The errors of one file, gathered so that its author sees them all at once.
local json = require("base.json")

local M = {}

local MAX_SHOWN = 50
local MAX_QUOTE_BYTES = 60

---@class app.Problems
---@field count integer
---@field private file_name string
---@field private shown {line: integer, text: string, order: integer}[]
local Problems = {}
Problems.__index = Problems

---@param file_name string
---@return app.Problems
function M.new(file_name)
  return setmetatable({ file_name = file_name, count = 0, shown = {} }, Problems)
end

--- Someone's text, short and on one line, fit for a message.
---@param text string
---@return string
function M.quote(text)
  local short = #text > MAX_QUOTE_BYTES and json.repair(text:sub(1, MAX_QUOTE_BYTES)) .. "..." or text
  return "'" .. short:gsub("%c", " ") .. "'"
end

--- True once further errors are only counted, so that nobody need work out their suggestions.
---@return boolean
function Problems:is_full()
  return self.count >= MAX_SHOWN
end

---@param line integer
---@param what string
---@param suggestion string?
function Problems:add(line, what, suggestion)
  if not self:is_full() then
    local text = suggestion and what .. "; " .. suggestion or what
    table.insert(self.shown, { line = line, text = text, order = self.count })
  end
  self.count = self.count + 1
end

--- One `file:line: what; suggestion` for each error, in the file's order.
---@return string
function Problems:message()
  table.sort(self.shown, function(a, b)
    return a.line < b.line or a.line == b.line and a.order < b.order
  end)
  local lines = {}
  for index, problem in ipairs(self.shown) do
    lines[index] = string.format("%s:%d: %s", self.file_name, problem.line, problem.text)
  end
  if self.count > #lines then
    table.insert(lines, string.format("%s: and %d more errors", self.file_name, self.count - #lines))
  end
  return table.concat(lines, "\n")
end

return M
