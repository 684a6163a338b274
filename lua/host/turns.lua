--- Lets a fixed number of tasks do something at a time, in the order in which they asked.
local task = require("host.task")

local M = {}

---@class task.Turns
---@field queue task.Future[] tickets; the first `at_a_time` have their turn
---@field private at_a_time integer
---@field private is_handing_over boolean?
local Turns = {}
Turns.__index = Turns

---@param at_a_time integer
---@return task.Turns
function M.new(at_a_time)
  return setmetatable({ queue = {}, at_a_time = at_a_time }, Turns)
end

--- The ticket resolves with true when its turn comes. Its holder may resolve it earlier to stop waiting,
--- and must `leave` in either case.
---@return task.Future ticket
function Turns:join()
  local ticket, ahead = task.future(), self.queue[#self.queue]
  table.insert(self.queue, ticket)
  if #self.queue <= self.at_a_time and (not ahead or ahead.values) then
    ticket:resolve(true)
  end
  return ticket
end

---@private
---@return task.Future? ticket the first whose turn has come, and that has not been told
function Turns:next_due()
  for index = 1, math.min(self.at_a_time, #self.queue) do
    if not self.queue[index].values then
      return self.queue[index]
    end
  end
end

---@param ticket task.Future
function Turns:leave(ticket)
  for index, queued in ipairs(self.queue) do
    if queued == ticket then
      table.remove(self.queue, index)
      break
    end
  end
  if self.is_handing_over then
    return
  end
  -- A loop, because tasks that leave at once would otherwise resume each other ever deeper.
  self.is_handing_over = true
  for due in self.next_due, self do
    due:resolve(true)
  end
  self.is_handing_over = false
end

---@param turns task.Turns
---@param ticket task.Future
---@param ok boolean
---@param ... any
---@return any ...
local function leave_after(turns, ticket, ok, ...)
  turns:leave(ticket)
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
  local ticket = self:join()
  ticket:wait()
  return leave_after(self, ticket, pcall(body, ...))
end

return M
