--- From a session's request to a sandbox that is ready. Whatever can be refused is refused before anything is
--- made.
local admission = require("host.session.admission")
local errors = require("host.errors")
local failure = require("host.failure")
local filters = require("host.session.filter")
local plans = require("host.session.plan")
local sandboxes = require("host.backend.sandbox")
local task = require("host.task")
local views = require("host.session.view")

local M = {}

--- Long enough for the session that took the last spare to get through its first run.
local SPARE_DELAY_S = 0.01
local ENOTSUP = 95
--- EPERM, ENOENT, E2BIG, EEXIST, ENOTDIR, EINVAL, EROFS, ENAMETOOLONG and ELOOP come from the request's paths
--- or ids.
local REQUESTS_FAULT = {
  [1] = true,
  [2] = true,
  [7] = true,
  [17] = true,
  [20] = true,
  [22] = true,
  [30] = true,
  [36] = true,
  [40] = true,
}

---@class session.Builder
---@field private spawner backend.Spawner
---@field policies session.Policies
---@field private spares table<boolean, backend.Sandbox> by whether they share the network
---@field private stopped boolean?
local Builder = {}
Builder.__index = Builder

---@param spawner backend.Spawner
---@param policies session.Policies
---@return session.Builder
function M.new(spawner, policies)
  return setmetatable({ spawner = spawner, policies = policies, spares = {} }, Builder)
end

--- Fills in the spec's defaults from the profile. Changes nothing outside.
---@param spec session.Spec
---@param rules session.Rules
---@return session.Blueprint
function Builder:design(spec, rules)
  local ok, blueprint = pcall(function()
    local decision = self.policies:decide(spec.profile, spec.app, spec.env_passthrough, spec.nested)
    local settings, main = decision.profile.session, spec.workspaces[1]
    main.mode, spec.env_passthrough = main.mode or settings.workspace_mode, decision.passthrough
    if spec.share_net == nil then
      spec.share_net = settings.share_net
    end
    if spec.persist and main.mode ~= "overlay" then
      errors.invalid("workspace.persist is only for the mode overlay")
    end
    admission.check_ids(spec, decision.profile, rules)
    local shares = admission.shares(spec, rules)
    return {
      spec = spec,
      decision = decision,
      shares = shares,
      view = views.of(decision.profile, shares, rules),
    }
  end)
  if not ok and type(blueprint) == "table" and blueprint.reason == "bad_profile" then
    errors.invalid(blueprint.message)
  end
  return ok and blueprint or error(blueprint, 0)
end

--- One sandbox of each kind waits with its uid, cgroups and namespaces already made.
---@private
---@param share_net boolean
---@return backend.Sandbox
function Builder:take_sandbox(share_net)
  local spare = self.spares[share_net]
  self.spares[share_net] = nil
  task.after(SPARE_DELAY_S, function()
    if not self.stopped then
      self.spares[share_net] = self.spares[share_net] or sandboxes.open(self.spawner, share_net)
    end
  end)
  if spare and spare.ended.values then
    spare:close()
  elseif spare then
    return spare
  end
  return failure.check("sandbox_failed", sandboxes.open(self.spawner, share_net))
end

--- Raises why a sandbox did not become ready.
---@param sandbox backend.Sandbox
local function refuse(sandbox)
  local outcome = sandbox.ended:wait()
  sandbox:close()
  if sandbox.leased:wait() and REQUESTS_FAULT[outcome.errno] then
    errors.invalid(outcome.failure)
  end
  errors.raise(503, outcome.errno == ENOTSUP and "NOT_SUPPORTED" or "SERVICE_UNAVAILABLE", outcome.failure)
end

---@param blueprint session.Blueprint
---@return backend.Sandbox
function Builder:build(blueprint)
  local writes_through = false
  for _, share in ipairs(blueprint.shares) do
    writes_through = writes_through or share.mode == "rw"
  end
  local filter = filters.compile(blueprint.decision.filter, writes_through)
  local sandbox = self:take_sandbox(blueprint.spec.share_net --[[@as boolean]])
  local lease = sandbox.leased:wait()
  if lease and not sandbox.ended.values then
    sandbox.handle:build(plans.build(blueprint, lease.uid))
    sandbox.handle:set_filter(filter)
  end
  if not sandbox.ready:wait() or sandbox.ended.values then
    refuse(sandbox)
  end
  return sandbox
end

function Builder:stop()
  self.stopped = true
  for _, spare in pairs(self.spares) do
    spare:close()
  end
end

return M
