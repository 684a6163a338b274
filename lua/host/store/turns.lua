--- Lets a fixed number of tasks do something at a time, in the order in which they asked.
local task = require("host.task")

local M = {}

---@class store.Turns
---@field private free integer
---@field private waiting task.Future[]
---@field private is_handing_over boolean?
local Turns = {}
Turns.__index = Turns

---@private
---@param ok boolean
---@param ... any
---@return any ...
function Turns:pass_on(ok, ...)
  self.free = self.free + 1
  if not self.is_handing_over then
    -- A loop, because tasks that finish at once would otherwise resume each other ever deeper.
    self.is_handing_over = true
    while self.free > 0 and self.waiting[1] do
      self.free = self.free - 1
      table.remove(self.waiting, 1):resolve()
    end
    self.is_handing_over = false
  end
  if not ok then
    error((...), 0)
  end
  return ...
end

--- Waits for a turn, and keeps it until `body` returns.
---@param body function
---@param ... any
---@return any ...
function Turns:take(body, ...)
  if self.free > 0 and not self.waiting[1] then
    self.free = self.free - 1
  else
    local turn = task.future()
    table.insert(self.waiting, turn)
    turn:wait()
  end
  return self:pass_on(pcall(body, ...))
end

---@param at_a_time integer
---@return store.Turns
function M.new(at_a_time)
  return setmetatable({ free = at_a_time, waiting = {} }, Turns)
end

return M
