--- The sandbox for one call of a tool whose `runtime` is docker: an executor container of its own.
local executors = require("sandbox.docker.executor")
local keepers = require("sandbox.keeper")
local launchers = require("sandbox.docker.launcher")
local luggage = require("host.execution.remote.luggage")
local provision = require("host.execution.provision")

local M = {}

--- Closing it waits until the container is gone.
---@param execution execution.Execution
---@return sandbox.Sandbox
function M.open(execution)
  local launcher = launchers.new({
    execution_id = execution.id,
    runtime = luggage.runtime(execution),
    decision = execution.decision,
    private_paths = provision.private_paths(execution.request),
    records = execution.request.store.records,
  })
  local executor = executors.open(function(quota)
    launcher:probe()
    return launcher:start_executor(quota)
  end)
  function executor.close()
    keepers.close(executor)
    launcher:close()
  end
  return executor
end

return M
