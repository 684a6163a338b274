--- A server's audit records, appended to the inbox in batches and off the loop.
local inbox = require("host.store.inbox")
local task = require("host.task")

local M = {}

---@class served.Audit
---@field private store native.Fd
---@field private lines string[]
---@field private next_batch task.Future
---@field private is_writing boolean?
local Audit = {}
Audit.__index = Audit

--- Long enough to gather the records of a busy server, and to stay out of the way of a short execution.
local GATHER_S = 0.01

---@param store native.Fd
---@return served.Audit
function M.new(store)
  return setmetatable({ store = store, lines = {}, next_batch = task.future() }, Audit)
end

---@private
function Audit:write_batches()
  while self.lines[1] do
    task.sleep(GATHER_S)
    local lines, batch = self.lines, self.next_batch
    self.lines, self.next_batch = {}, task.future()
    batch:resolve(inbox.append_lines(self.store, lines))
  end
  self.is_writing = false
end

---@param record table
---@return task.Future written of true, or of nil and a message
function Audit:append(record)
  table.insert(self.lines, inbox.line(record))
  if not self.is_writing then
    self.is_writing = true
    task.start(self.write_batches, self)
  end
  return self.next_batch
end

return M
