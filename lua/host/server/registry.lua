--- The executions that are under way, and the most recent of those that have finished.
local tables = require("base.tables")

local M = {}

local MAX_RECENT, MAX_RECENT_BYTES = 256, 16 * 1024 * 1024

---@class server.Registry
---@field private by_id table<string, server.Job>
---@field private recent table<integer, server.Job>
---@field private oldest integer
---@field private newest integer
---@field private recent_bytes integer
local Registry = {}
Registry.__index = Registry

---@return server.Registry
function M.new()
  return setmetatable({ by_id = {}, recent = {}, oldest = 1, newest = 0, recent_bytes = 0 }, Registry)
end

---@param job server.Job
function Registry:add(job)
  self.by_id[job.id] = job
end

--- Once its evidence is written, a job may be forgotten.
---@param job server.Job
function Registry:retire(job)
  self.newest, self.recent_bytes = self.newest + 1, self.recent_bytes + #job.result_json
  self.recent[self.newest] = job
  while self.newest - self.oldest >= MAX_RECENT or self.recent_bytes > MAX_RECENT_BYTES do
    local forgotten = self.recent[self.oldest]
    self.recent[self.oldest], self.by_id[forgotten.id] = nil, nil
    self.oldest, self.recent_bytes = self.oldest + 1, self.recent_bytes - #forgotten.result_json
  end
end

---@param id string
---@return server.Job?
function Registry:find(id)
  return self.by_id[id]
end

---@return server.Job[] oldest first
function Registry:list()
  return tables.values_by(self.by_id, "number")
end

return M
