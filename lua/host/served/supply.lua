--- Where a served execution gets its sandbox.
local descriptors = require("host.descriptors")
local failure = require("host.failure")
local provision = require("host.execution.provision")
local sandboxes = require("host.backend.sandbox")

local M = {}

--- What an execution holds at most, with a file worker and tools.
local DESCRIPTORS_EACH = 16

---@class served.Supply
---@field private spawner backend.Spawner?
---@field private unavailable string? why there is no spawner
local Supply = {}
Supply.__index = Supply

---@param spawner backend.Spawner?
---@param unavailable string?
---@return served.Supply
function M.new(spawner, unavailable)
  return setmetatable({ spawner = spawner, unavailable = unavailable }, Supply)
end

--- A sandbox that is not built yet.
---@param mode string
---@return backend.Sandbox
function Supply:open(mode)
  local has_room, refusal = pcall(descriptors.need, DESCRIPTORS_EACH)
  failure.check("sandbox_failed", has_room or nil, refusal and refusal.message)
  if mode == "local" then
    return require("host.backend.local").open()
  end
  local spawner = failure.check("unavailable", self.spawner, self.unavailable)
  return failure.check("sandbox_failed", sandboxes.open(spawner))
end

--- Gives an execution, whose decision and quota are known, a sandbox that is ready or on its way there.
---@param execution execution.Execution
function Supply:provide(execution)
  execution.sandbox = self:open(execution.mode)
  provision.build(execution.sandbox, execution, execution.quota)
end

return M
