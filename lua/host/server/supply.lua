--- Where a served execution gets its sandbox: from its app's pool, or else built on the spot.
local errors = require("base.errors")
local kinds = require("host.server.pool.kind")
local layout = require("host.execution.layout")
local metrics = require("host.server.metrics")
local modes = require("host.modes")
local plans = require("sandbox.plan")
local provision = require("host.execution.provision")
local task = require("base.task")
local yards = require("host.server.pool.yard")

local M = {}

--- How long an execution waits for a sandbox that is warming up, before it starts cold.
local MAX_WAIT_S = 2
local MAX_CARRIED_BYTES = 64 * 1024

---@class server.Supply: modes.Source
---@field yard pool.Yard?
---@field starts table<string, integer> how many executions got each sort of sandbox
---@field private pool_size integer
local Supply = {}
Supply.__index = Supply

---@param spawner sandbox.Spawner?
---@param unavailable string?
---@param pool_size integer
---@return server.Supply
function M.new(spawner, unavailable, pool_size)
  return setmetatable({
    spawner = spawner,
    unavailable = unavailable,
    pool_size = pool_size,
    yard = spawner and yards.new(spawner),
    starts = { cold = 0, pooled = 0, warm = 0, template = 0 },
  }, Supply)
end

--- A sandbox that is not built yet.
---@param mode string
---@param tool docker.Job?
---@return sandbox.Sandbox
function Supply:open(mode, tool)
  yards.check_descriptors()
  return modes.open(self, mode, tool)
end

---@param sandbox pool.Sandbox
---@param execution execution.Execution
---@return boolean
local function make_fit(sandbox, execution)
  local readiness, quota = kinds.readiness_of(sandbox), execution.quota
  if not readiness.values then
    local cancel = task.after(MAX_WAIT_S, function()
      sandbox:stop("discarded")
    end)
    readiness:wait()
    cancel()
  end
  local is_sized = execution.decision.profile.workspace_storage == "memory"
  if is_sized and (sandbox.quota.bytes ~= quota.bytes or sandbox.quota.files ~= quota.files) then
    if sandbox.ready:wait() then
      sandbox:resize(plans.set_space({ type = "resize" }, quota.bytes, quota.files))
    end
    sandbox.resized:wait()
  end
  return not sandbox.ended.values
end

--- Init can place a small program, which saves a file worker if nothing else needs one.
---@param execution execution.Execution
---@return string[]? files
local function carried_programs(execution)
  local request, files = execution.request, {}
  local most_bytes = math.min(execution.decision.limits.max_file_bytes or math.huge, MAX_CARRIED_BYTES)
  for index, program in ipairs(execution.programs) do
    if program.size > most_bytes or request.inputs[1] or request.contract[1] then
      return nil
    end
    files[index] = layout.WORK .. "/" .. program.name .. "\0" .. program.data
  end
  return files
end

---@private
---@param execution execution.Execution
---@return pool.Sandbox
function Supply:obtain(execution)
  local yard = errors.check("unavailable", self.yard, self.unavailable)
  local kind = execution.request.server.pool:kind_of(execution, yard, self.pool_size)
  local sandbox = kind:take(execution.quota)
  if sandbox then
    execution.sandbox, sandbox.is_taken = sandbox, true
    if make_fit(sandbox, execution) then
      return sandbox
    end
    sandbox:close()
  end
  yard:await_room()
  return kind:build_cold(execution.quota)
end

--- Gives an execution, whose decision and quota are known, a sandbox that is ready or on its way there.
---@param execution execution.Execution
function Supply:provide(execution)
  if execution.mode ~= "native" then
    execution.sandbox = self:open(execution.mode)
    return provision.build(execution.sandbox, execution, execution.quota)
  end
  local sandbox, files = self:obtain(execution), layout.OUT .. "/" .. execution.files_folder
  execution.sandbox = sandbox
  sandbox.is_warm = sandbox.start_method == "warm" or sandbox.start_method == "template"
  sandbox.init_files = { folders = { files:match("^(.*)/"), files }, files = carried_programs(execution) }
  self.starts[sandbox.start_method] = self.starts[sandbox.start_method] + 1
  execution.evidence:log("sandbox: " .. sandbox.start_method)
end

---@param pools pool.Pool[]
---@return string text in Prometheus's format
function Supply:metrics(pools)
  local starts, counts = {}, { ready = 0, preparing = 0, dying = self.yard and self.yard.dying or 0 }
  for start, count in pairs(self.starts) do
    starts['{start="' .. start .. '"}'] = count
  end
  for _, pool in ipairs(pools) do
    for _, kind in pairs(pool.kinds) do
      kind:count(counts)
    end
  end
  local states = {}
  for state, count in pairs(counts) do
    states['{state="' .. state .. '"}'] = count
  end
  return metrics.family("airlock_sandbox_starts_total", "counter", "Where executions got sandboxes.", starts)
    .. metrics.family("airlock_pool_sandboxes", "gauge", "Sandboxes without an execution.", states)
end

--- Returns when every sandbox that has been closed is gone.
function Supply:drain()
  if self.yard then
    self.yard:await_fewer_dying(1)
  end
end

return M
