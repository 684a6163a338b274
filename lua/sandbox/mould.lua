--- A mould: the part of a view that sandboxes can share, built once (see src/spawner/mould.h). A sandbox is
--- the same without one, and only takes longer to build.
local log = require("base.log")
local spawners = require("sandbox.spawner")
local task = require("base.task")
local workers = require("sandbox.file_worker")

local M = {}

local ENOTSUP = "95"

local last_id = 0

---@class sandbox.Mould
---@field id integer? while sandboxes can be started from it
---@field private number integer
---@field package spawner sandbox.Spawner? until it is closed
local Mould = {}
Mould.__index = Mould

--- Raises if there are no descriptors to spare.
---@package
---@param plan table
function Mould:cast(plan)
  local caster = workers.start(self.spawner, { type = "mould", id = self.number })
  local answer = caster:send(plan):wait()
  caster:close()
  if answer.type == "done" then
    self.id = self.spawner and self.number
  elseif answer.errno ~= ENOTSUP and self.spawner then
    log.warn("mould_unavailable", { message = answer.text })
  end
end

--- Does not wait.
---@param spawner sandbox.Spawner
---@param plan table the first half of a `split`
---@return sandbox.Mould
function M.new(spawner, plan)
  last_id = last_id + 1
  local mould = setmetatable({ number = last_id }, Mould)
  if not spawners.is_rootless then
    mould.spawner = spawner
    task.start(pcall, mould.cast, mould, plan)
  end
  return mould
end

--- Sandboxes that were started from it go on.
function Mould:close()
  local spawner = self.spawner
  self.id, self.spawner = nil, nil
  if spawner then
    spawner.channel:send({ type = "forget", id = self.number })
  end
end

return M
