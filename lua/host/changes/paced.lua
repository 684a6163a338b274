--- Walks over lists that may hold millions of changes, and lets the event loop turn on the way. Only a task
--- may walk a long one.
local task = require("base.task")

local M = {}

local STRIDE = 1000

---@generic T
---@param list T[]
---@param position integer
---@return integer?, T?
local function reach(list, position)
  if position % STRIDE == 0 and list[position] ~= nil then
    task.pause()
  end
  return list[position] ~= nil and position or nil, list[position]
end

local function next_of(list, position)
  return reach(list, position + 1)
end

local function previous_of(list, position)
  return reach(list, position - 1)
end

--- In the place of `ipairs`.
---@generic T
---@param list T[]
---@return fun(list: T[], position: integer): integer, T
---@return T[], integer
function M.forwards(list)
  return next_of, list, 0
end

---@generic T
---@param list T[]
---@return fun(list: T[], position: integer): integer, T
---@return T[], integer
function M.backwards(list)
  return previous_of, list, #list + 1
end

return M
