--- A small cache whose keys are plain data, compared by content. It drops what was used longest ago.
local tables = require("base.tables")
local uv = require("luv")

local M = {}

---@class cache.Entry
---@field key any which must not change afterwards
---@field value any
---@field used_ms number

---@class cache.Cache
---@field entries cache.Entry[] the one used last comes last
---@field private size integer
---@field private on_drop fun(value: any)?
local Cache = {}
Cache.__index = Cache

---@param size integer
---@param on_drop fun(value: any)?
---@return cache.Cache
function M.new(size, on_drop)
  return setmetatable({ entries = {}, size = size, on_drop = on_drop }, Cache)
end

---@param key any
---@return any value
function Cache:find(key)
  for index = #self.entries, 1, -1 do
    local entry = self.entries[index]
    if tables.same(entry.key, key) then
      -- The next key is likely to share its parts with this one, which makes comparing them quick.
      entry.key, entry.used_ms = key, uv.now()
      table.insert(self.entries, (table.remove(self.entries, index)))
      return entry.value
    end
  end
end

---@param is_unwanted fun(value: any, idle_ms: number): any
function Cache:drop_if(is_unwanted)
  local entries, dropped = {}, {}
  for _, entry in ipairs(self.entries) do
    table.insert(is_unwanted(entry.value, uv.now() - entry.used_ms) and dropped or entries, entry)
  end
  self.entries = entries
  for _, entry in ipairs(self.on_drop and dropped or {}) do
    self.on_drop(entry.value)
  end
end

function Cache:clear()
  self:drop_if(function()
    return true
  end)
end

--- Replaces the value that the key has, if any.
---@generic V
---@param key any
---@param value V
---@return V value
function Cache:add(key, value)
  local replaced = self:find(key) and #self.entries or #self.entries == self.size and 1
  local dropped = replaced and table.remove(self.entries, replaced)
  table.insert(self.entries, { key = key, value = value, used_ms = uv.now() })
  if dropped and self.on_drop then
    self.on_drop(dropped.value)
  end
  return value
end

return M
