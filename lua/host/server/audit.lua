--- A server's audit records, appended to the inbox in batches and off the loop.
local clock = require("base.clock")
local inbox = require("store.inbox")
local task = require("base.task")

local M = {}

--- Long enough to gather the records of a busy server, and to stay out of the way of a short execution.
local GATHER_S = 0.01

---@class server.Audit
---@field private store native.Fd
---@field private records table<string, table> by execution
---@field private next_batch task.Future
---@field private is_due task.Future resolves when the next batch should be written
---@field private is_writing boolean?
local Audit = {}
Audit.__index = Audit

---@param store native.Fd
---@return server.Audit
function M.new(store)
  return setmetatable(
    { store = store, records = {}, next_batch = task.future(), is_due = task.future() },
    Audit
  )
end

---@private
function Audit:write_batches()
  while next(self.records) do
    if not self.is_due.values then
      local is_due = self.is_due
      local cancel = task.after(GATHER_S, function()
        is_due:resolve()
      end)
      is_due:wait()
      cancel()
    end
    self.is_due = task.future()
    local lines, batch = {}, self.next_batch
    for _, record in pairs(self.records) do
      lines[#lines + 1] = inbox.line(record)
    end
    self.records, self.next_batch = {}, task.future()
    batch:resolve(inbox.append_lines(self.store, lines))
  end
  self.is_writing = false
end

--- An execution's end replaces its beginning, if that is not written yet.
---@param record table
---@param is_urgent boolean? someone is waiting, so the batch is written at once
---@return task.Future written of true, or of nil and a message
function Audit:append(record, is_urgent)
  local beginning = self.records[record.execution_id]
  record.at_ms = beginning and beginning.at_ms or clock.now_ms()
  self.records[record.execution_id] = record
  local written = self.next_batch
  if is_urgent then
    self.is_due:resolve()
  end
  if not self.is_writing then
    self.is_writing = true
    task.start(self.write_batches, self)
  end
  return written
end

return M
