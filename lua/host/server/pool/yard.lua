--- Builds a server's sandboxes for executions, and takes them apart off the path of any request.
local descriptors = require("base.descriptors")
local errors = require("base.errors")
local moulds = require("sandbox.mould")
local plans = require("sandbox.plan")
local sandboxes = require("sandbox.native")
local task = require("base.task")

local M = {}

--- What an execution holds at most, with a file worker and tools.
local DESCRIPTORS_EACH = 20
--- Beyond this many sandboxes that are still being taken apart, nothing new is built.
local MAX_DYING = 32
--- Long enough for the evidence to be written, and the client to be woken with its result, first.
local TEARDOWN_DELAY_S = 0.003

---@class pool.Sandbox: sandbox.Native
---@field quota execution.Quota the size of its space
---@field start_method "cold"|"pooled"|"warm"|"template"
---@field is_taken boolean? by an execution
---@field on_closed fun()? called when nothing of it is left

---@class pool.Yard
---@field dying integer
---@field private spawner sandbox.Spawner
---@field private room task.Future?
local Yard = {}
Yard.__index = Yard

---@param spawner sandbox.Spawner
---@return pool.Yard
function M.new(spawner)
  return setmetatable({ spawner = spawner, dying = 0 }, Yard)
end

---@return boolean
function Yard:is_full()
  return self.dying >= MAX_DYING
end

---@param count integer
function Yard:await_fewer_dying(count)
  while self.dying >= count do
    self.room = self.room or task.future()
    self.room:wait()
  end
end

function Yard:await_room()
  self:await_fewer_dying(MAX_DYING)
end

---@package
---@param sandbox pool.Sandbox
---@param close fun(sandbox: sandbox.Sandbox)
function Yard:take_apart(sandbox, close)
  sandbox.ended:wait()
  sandbox:dismiss()
  sandbox.gone:wait()
  close(sandbox)
  self.dying = self.dying - 1
  if sandbox.on_closed then
    sandbox.on_closed()
  end
  local room = self.room
  self.room = nil
  if room then
    room:resolve()
  end
end

---@param spare integer? descriptors that must be left for others
function M.check_descriptors(spare)
  local has_room, refusal = pcall(descriptors.need, DESCRIPTORS_EACH + (spare or 0))
  errors.check("sandbox_failed", has_room or nil, refusal and refusal.message)
end

--- Does not wait.
---@param plan table
---@return sandbox.Mould
function Yard:cast(plan)
  return moulds.new(self.spawner, plan)
end

--- Does not wait. The sandbox goes on by itself until it is ready.
---@param plan table as in a recipe
---@param filter string
---@param quota execution.Quota
---@param options sandbox.NativeOptions?
---@return pool.Sandbox
function Yard:build(plan, filter, quota, options)
  local sandbox = errors.check("sandbox_failed", sandboxes.open(self.spawner, options))
  ---@cast sandbox pool.Sandbox
  local close, is_closed = sandbox.close, false
  sandbox.quota, sandbox.start_method = quota, "cold"
  function sandbox.close()
    if not is_closed then
      is_closed, self.dying = true, self.dying + 1
      sandbox:stop("discarded")
      task.after(TEARDOWN_DELAY_S, function()
        self:take_apart(sandbox, close)
      end)
    end
  end
  sandbox:set_filter(filter)
  task.start(function()
    local lease = sandbox.leased:wait()
    if lease and not is_closed then
      sandbox:build(plans.complete(plan, lease.uid, quota.bytes, quota.files))
      sandbox:end_early()
    end
  end)
  return sandbox
end

return M
