--- Tells a sandbox of any mode what to build for an execution.
local layout = require("host.execution.layout")

local M = {}

---@class execution.Setup: sandbox.Setup
---@field execution execution.Execution which a remote sandbox takes along

--- Adds what no sandbox may see of an app.
---@param app app.App
---@param paths string[]
function M.add_private_paths(app, paths)
  paths[#paths + 1] = app.directory
  for _, path in ipairs(app.secret_files) do
    paths[#paths + 1] = path
  end
  for path in pairs(app.own_paths) do
    paths[#paths + 1] = path
  end
end

---@param request execution.Request
---@return string[]
function M.private_paths(request)
  if request.server then
    return { request.store.state_path, unpack(request.server.private_paths) }
  end
  local paths = { request.store.state_path }
  M.add_private_paths(request.app, paths)
  return paths
end

--- The agent's settings over the app's.
---@param execution execution.Execution
---@return app.Runtime
function M.runtime(execution)
  local runtime = {}
  for _, level in ipairs({ execution.request.app.descriptor.runtime, execution.agent.runtime }) do
    for key, value in pairs(level) do
      runtime[key] = value
    end
  end
  return runtime
end

--- What containers and cluster jobs need to know of an execution.
---@param execution execution.Execution
---@return docker.Job
function M.job(execution)
  return {
    execution_id = execution.id,
    runtime = M.runtime(execution),
    decision = execution.decision,
    private_paths = M.private_paths(execution.request),
    records = execution.request.store.records,
  }
end

---@param sandbox sandbox.Sandbox
---@param execution execution.Execution whose request and decision apply
---@param quota execution.Quota
function M.build(sandbox, execution, quota)
  sandbox:prepare({
    decision = execution.decision,
    directories = { layout.WORK, layout.OUT .. "/" .. execution.files_folder, layout.LOGS },
    private_paths = M.private_paths(execution.request),
    quota = quota,
    execution = execution,
  })
end

return M
