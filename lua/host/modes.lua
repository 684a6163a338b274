--- Opens a sandbox for a mode. Each mode's code is loaded only when it is used.
local errors = require("base.errors")

local M = {}

--- What this process has to make sandboxes with.
---@class modes.Source
---@field spawner sandbox.Spawner?
---@field unavailable string? why there is no spawner
---@field launch_executor (fun(quota: execution.Quota): native.Fd[])? where this process cannot reach Docker
---@field is_server boolean? so it refuses work before its descriptors run out

---@class modes.Modes: modes.Source
local Modes = {}
Modes.__index = Modes

---@param source modes.Source which this takes over
---@return modes.Modes
function M.new(source)
  return setmetatable(source, Modes) --[[@as modes.Modes]]
end

--- The sandbox is not prepared yet. In the mode `docker`, a tool gets one container and no remote worker.
---@param mode string
---@param tool docker.Job? given if the sandbox is for one call of an isolated tool
---@return sandbox.Sandbox
function Modes:open(mode, tool)
  if self.is_server then
    require("sandbox.pool.program").check_descriptors()
  end
  if mode == "local" then
    return require("sandbox.local").open(tool and require("sandbox.sudo").launcher())
  elseif mode == "docker" and self.launch_executor then
    return require("sandbox.docker.executor").open(self.launch_executor)
  elseif mode == "docker" and tool then
    return require("sandbox.docker.executor").open_directly(tool)
  elseif mode == "docker" or mode == "external" then
    return require("host.remote.sandbox").open()
  end
  local spawner = errors.check("unavailable", self.spawner, self.unavailable)
  return errors.check("sandbox_failed", require("sandbox.native").open(spawner))
end

return M
