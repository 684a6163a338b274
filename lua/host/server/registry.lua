--- The executions that are under way, and the most recent of those that have finished.
local tables = require("base.tables")

local M = {}

local MAX_RECENT, MAX_RECENT_BYTES = 256, 16 * 1024 * 1024

---@class server.Registry
---@field private by_id table<string, server.Handle>
---@field private recent table<integer, server.Handle>
---@field private oldest integer
---@field private newest integer
---@field private recent_bytes integer
local Registry = {}
Registry.__index = Registry

---@return server.Registry
function M.new()
  return setmetatable({ by_id = {}, recent = {}, oldest = 1, newest = 0, recent_bytes = 0 }, Registry)
end

---@param handle server.Handle
function Registry:add(handle)
  self.by_id[handle.id] = handle
end

--- Once its evidence is written, a handle may be forgotten.
---@param handle server.Handle
function Registry:retire(handle)
  self.newest, self.recent_bytes = self.newest + 1, self.recent_bytes + #handle.result_json
  self.recent[self.newest] = handle
  while self.newest - self.oldest >= MAX_RECENT or self.recent_bytes > MAX_RECENT_BYTES do
    local forgotten = self.recent[self.oldest]
    self.recent[self.oldest], self.by_id[forgotten.id] = nil, nil
    self.oldest, self.recent_bytes = self.oldest + 1, self.recent_bytes - #forgotten.result_json
  end
end

---@param id string
---@return server.Handle?
function Registry:find(id)
  return self.by_id[id]
end

---@return server.Handle[] oldest first
function Registry:list()
  return tables.values_by(self.by_id, "number")
end

return M
