--- Makes a sandbox of any mode ready for a program, and says where things are in it.
local accounts = require("sandbox.accounts")
local layout = require("host.execution.layout")
local plans = require("sandbox.plan")
local task = require("base.task")

local M = {}

---@class execution.Places
---@field space string what comes before a path of `host.execution.layout`
---@field guest string what comes before a path of the guest's files
---@field home string
---@field tmp string?
---@field bridge string

local NATIVE = { space = "", guest = "", home = accounts.HOME, bridge = layout.BRIDGE }

---@param sandbox sandbox.Sandbox? nil for any native one
---@return execution.Places
function M.places(sandbox)
  return sandbox and sandbox.places or NATIVE
end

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

---@param sandbox sandbox.Sandbox
---@param execution execution.Execution whose request and decision apply
---@param quota execution.Quota
function M.build(sandbox, execution, quota)
  local decision = execution.decision
  local directories = { layout.WORK, layout.OUT .. "/" .. execution.files_folder, layout.LOGS }
  if sandbox.prepare then
    return sandbox:prepare(decision, directories, quota, execution)
  end
  local lease = sandbox.leased:wait()
  if not lease then
    return
  end
  local plan = plans.build(decision, {
    uid = lease.uid,
    pinned_ids = sandbox.pinned_ids,
    directories = directories,
    private_paths = M.private_paths(execution.request),
    space_bytes = quota.bytes,
    space_files = quota.files,
  })
  sandbox:build(plan, decision.filter, decision.profile.seccomp)
  -- The kernel then takes the namespaces apart while the result is drawn up.
  sandbox.handle:end_early()
  task.start(function()
    sandbox.ended:wait()
    sandbox.handle:dismiss()
  end)
end

return M
