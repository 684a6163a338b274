--- A queue of tasks that go one at a time, in the order in which they asked.
local task = require("host.task")

local M = {}

---@class session.Turns
---@field queue task.Future[] the first has the turn
---@field private is_handing_over boolean?
local Turns = {}
Turns.__index = Turns

---@return session.Turns
function M.new()
  return setmetatable({ queue = {} }, Turns)
end

--- The ticket resolves with true when its turn comes. Its holder may resolve it earlier to stop waiting,
--- and must `leave` in either case.
---@return task.Future ticket
function Turns:join()
  local ticket = task.future()
  table.insert(self.queue, ticket)
  if #self.queue == 1 then
    ticket:resolve(true)
  end
  return ticket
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
  while self.queue[1] and not self.queue[1].values do
    self.queue[1]:resolve(true)
  end
  self.is_handing_over = false
end

return M
