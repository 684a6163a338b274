--- A lock for tasks: shared by many or held by one, granted in the order of asking.
local task = require("host.task")

local M = {}

---@class session.Lock
---@field private holders integer -1 while it is held alone
---@field private waiting {alone: boolean, granted: task.Future}[]
local Lock = {}
Lock.__index = Lock

---@return session.Lock
function M.new()
  return setmetatable({ holders = 0, waiting = {} }, Lock)
end

---@return boolean
function Lock:is_held_alone()
  return self.holders < 0
end

---@private
function Lock:grant()
  while self.waiting[1] and self.holders >= 0 and not (self.waiting[1].alone and self.holders > 0) do
    local first = table.remove(self.waiting, 1)
    self.holders = first.alone and -1 or self.holders + 1
    first.granted:resolve()
  end
end

---@private
---@param ok boolean
---@param ... any
---@return any ...
function Lock:release(ok, ...)
  self.holders = math.max(0, self.holders - 1)
  self:grant()
  if not ok then
    error((...), 0)
  end
  return ...
end

---@param alone boolean
---@param body function
---@return any ... what `body` returns
function Lock:hold(alone, body)
  local granted = task.future()
  table.insert(self.waiting, { alone = alone, granted = granted })
  self:grant()
  granted:wait()
  return self:release(pcall(body))
end

return M
