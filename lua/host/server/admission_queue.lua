--- The admission queue: limits how many executions run at once. An app that has nothing running never waits,
--- so that one whose tools hang cannot shut out the others.
local semaphore = require("base.semaphore")

local M = {}

---@class server.Ticket: semaphore.Ticket
---@field app string

---@class server.AdmissionQueue
---@field max_running integer
---@field max_queued integer
---@field private slots semaphore.Semaphore
---@field private by_app table<string, integer> how many are running
---@field private is_admitting boolean?
local Queue = {}
Queue.__index = Queue

---@param max_running integer
---@param max_queued integer
---@return server.AdmissionQueue
function M.new(max_running, max_queued)
  local queue = { max_running = max_running, max_queued = max_queued, by_app = {} }
  queue.slots = semaphore.new(max_running)
  return setmetatable(queue, Queue)
end

---@return integer
function Queue:running()
  return self.slots.holders
end

---@return integer
function Queue:queued()
  return #self.slots.waiting
end

---@param app string
---@return boolean
function Queue:has_room_for(app)
  return self:running() < self.max_running or not self.by_app[app] or self:queued() < self.max_queued
end

--- Waits until the execution may run. Meanwhile, resolving its handle's `ticket` with false cancels it.
---@param handle server.Handle
---@return server.Ticket? ticket for `leave`; nil if it was cancelled while it waited
function Queue:enter(handle)
  local ticket = self.slots:join() --[[@as server.Ticket]]
  ticket.app, handle.ticket = handle.app, ticket
  if not ticket.values and not self.by_app[handle.app] then
    self.slots:admit(ticket)
  end
  local is_admitted = ticket:wait()
  handle.ticket = nil
  if not is_admitted then
    self.slots:leave(ticket)
    return nil
  end
  self.by_app[handle.app] = (self.by_app[handle.app] or 0) + 1
  return ticket
end

---@private
---@return server.Ticket?
function Queue:first_of_idle_app()
  for _, ticket in ipairs(self.slots.waiting) do
    ---@cast ticket server.Ticket
    if not self.by_app[ticket.app] then
      return ticket
    end
  end
end

--- A loop, because executions that are refused at once would otherwise resume each other ever deeper.
---@param ticket server.Ticket
function Queue:leave(ticket)
  local left, is_nested = self.by_app[ticket.app] - 1, self.is_admitting
  self.by_app[ticket.app], self.is_admitting = left > 0 and left or nil, true
  self.slots:leave(ticket)
  if not is_nested then
    for waiting in self.first_of_idle_app, self do
      self.slots:admit(waiting)
    end
    self.is_admitting = false
  end
end

return M
