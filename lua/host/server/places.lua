--- Who runs and who waits. An app that has nothing running never waits, so that one whose tools hang cannot
--- shut out the others.
local task = require("base.task")

local M = {}

---@class server.Places
---@field max_running integer
---@field max_queued integer
---@field running integer
---@field queue server.Handle[]
---@field private by_app table<string, integer> how many are running, if any
---@field private is_handing_over boolean?
local Places = {}
Places.__index = Places

---@param max_running integer
---@param max_queued integer
---@return server.Places
function M.new(max_running, max_queued)
  local places = { max_running = max_running, max_queued = max_queued, running = 0, queue = {}, by_app = {} }
  return setmetatable(places, Places)
end

---@private
---@param app string
---@return boolean
function Places:is_free_for(app)
  return self.running < self.max_running or not self.by_app[app]
end

---@param app string
---@return boolean
function Places:has_room_for(app)
  return self:is_free_for(app) or #self.queue < self.max_queued
end

---@private
---@param app string
---@param change 1|-1
function Places:count(app, change)
  local count = (self.by_app[app] or 0) + change
  self.running, self.by_app[app] = self.running + change, count > 0 and count or nil
end

---@param handle server.Handle
---@return boolean has_place false if it was cancelled while it waited
function Places:take(handle)
  if self:is_free_for(handle.app) then
    self:count(handle.app, 1)
    return true
  end
  handle.turn = task.future()
  table.insert(self.queue, handle)
  local has_place = handle.turn:wait()
  handle.turn = nil
  for index = 1, has_place and 0 or #self.queue do
    if self.queue[index] == handle then
      table.remove(self.queue, index)
      break
    end
  end
  return has_place
end

---@private
---@return server.Handle?
function Places:next_in_turn()
  for index, handle in ipairs(self.queue) do
    if self:is_free_for(handle.app) then
      return table.remove(self.queue, index)
    end
  end
end

--- A loop, because executions that are refused at once would otherwise resume each other ever deeper.
---@param handle server.Handle
function Places:give_up(handle)
  self:count(handle.app, -1)
  if not self.is_handing_over then
    self.is_handing_over = true
    for waiting in self.next_in_turn, self do
      self:count(waiting.app, 1)
      waiting.turn:resolve(true)
    end
    self.is_handing_over = false
  end
end

return M
