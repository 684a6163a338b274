--- From a session's request to a sandbox that is ready. Whatever can be refused is refused before anything is
--- made.
local accounts = require("sandbox.accounts")
local admission = require("host.session.admission")
local ceiling = require("host.session.ceiling")
local descriptors = require("base.descriptors")
local errors = require("base.errors")
local fd = require("native.fd")
local filters = require("host.session.filter")
local moulds = require("host.session.moulds")
local plans = require("host.session.plan")
local sandboxes = require("sandbox.native")
local shells = require("host.session.shell")
local spares = require("host.session.spares")
local staleness = require("sandbox.staleness")
local submounts = require("host.session.submounts")
local task = require("base.task")
local uv = require("luv")
local views = require("host.session.view")

local M = {}

--- The spawner frees the uid of a sandbox soon after it is closed.
local UID_RELEASE_S = 0.05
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

--- All that a sandbox is built from, apart from its shares. Sessions with equal recipes are of one kind.
---@class session.Recipe
---@field plan table
---@field whole_root boolean
---@field share_net boolean
---@field filter string
---@field writes_through boolean whether any share is `rw`, which a spare must know from its start
---@field environment table<string, string>

---@class session.Sandbox: sandbox.Native
---@field shell session.Shell

---@class session.Builder
---@field private spawner sandbox.Spawner
---@field private shell_program native.Fd
---@field private spares session.Spares?
---@field private moulds session.Moulds?
---@field private stop_watching fun()? while it has those two
local Builder = {}
Builder.__index = Builder

---@param spawner sandbox.Spawner
---@param shell_program native.Fd
---@return session.Builder
function M.new(spawner, shell_program)
  return setmetatable({ spawner = spawner, shell_program = shell_program }, Builder)
end

--- Fills in the request's defaults from the profile. Changes nothing outside.
---@param request session.Request
---@param rules session.Rules
---@param policies session.Policies
---@return session.Blueprint
function M.design(request, rules, policies)
  local decision = policies:decide(request.profile, request.app, request.env_passthrough)
  ceiling.check_request(request, decision)
  local settings, main = decision.profile.session, request.workspaces[1]
  main.mode, request.env_passthrough = main.mode or settings.workspace_mode, decision.passthrough
  if request.share_net == nil then
    request.share_net = settings.share_net
  end
  if request.persist and main.mode ~= "overlay" then
    errors.invalid("workspace.persist is only for the mode overlay")
  end
  admission.check_ids(request, decision.profile, rules)
  local shares = admission.shares(request, rules)
  ceiling.check_shares(request.is_probe and {} or shares, decision)
  submounts.add(shares, request, rules)
  return {
    request = request,
    decision = decision,
    shares = shares,
    view = views.of(decision.profile, shares, rules, request.share_net),
  }
end

--- What a session's shell starts with.
---@param decision script.Decision
---@return table<string, string>
function M.environment(decision)
  local environment = { HOME = accounts.HOME, USER = accounts.USER, LOGNAME = accounts.USER }
  for name, value in pairs(decision.environment) do
    environment[name] = environment[name] or value
  end
  return environment
end

---@param blueprint session.Blueprint whose uppers have their names
---@return policy.Filter
function M.filter(blueprint)
  for _, workspace in ipairs(blueprint.request.workspaces) do
    if workspace.upper then
      return filters.without_preallocation(blueprint.decision.filter)
    end
  end
  return blueprint.decision.filter
end

---@param blueprint session.Blueprint
---@return session.Recipe
local function recipe_for(blueprint)
  local decision, writes_through = blueprint.decision, false
  for _, share in ipairs(blueprint.shares) do
    writes_through = writes_through or share.mode == "rw"
  end
  return {
    plan = plans.common(blueprint),
    whole_root = decision.profile.session.root == "host",
    share_net = blueprint.request.share_net --[[@as boolean]],
    filter = filters.compile(M.filter(blueprint)),
    writes_through = writes_through,
    environment = M.environment(decision),
  }
end

--- Does not wait. The sandbox goes on by itself until its shell is running.
---@package
---@param recipe session.Recipe
---@param blueprint session.Blueprint? without it, the sandbox is a spare
---@return session.Sandbox
function Builder:begin(recipe, blueprint)
  descriptors.need()
  local plan, mould = plans.first(recipe.plan, blueprint), nil
  local stamp = blueprint and self.moulds and views.stamp(blueprint.view, blueprint.shares)
  if stamp then
    plan, mould = self.moulds:divide(plan, stamp .. "\n" .. plans.stamp())
  end
  local options = { share_net = recipe.share_net, mould = mould, awaited = blueprint ~= nil }
  options.awaits_writable = not blueprint and recipe.writes_through
  local sandbox = errors.check("sandbox_failed", sandboxes.open(self.spawner, options))
  local ends, problem = uv.socketpair()
  if not ends then
    sandbox:close()
    error(problem, 0)
  end
  local ours, theirs = fd.adopt(ends[1]), fd.adopt(ends[2])
  ---@cast sandbox session.Sandbox
  sandbox:set_filter(recipe.filter)
  sandbox:hand_over({ type = "become", fds = { self.shell_program, theirs } })
  theirs:close()
  sandbox.shell = shells.open(ours, recipe.environment)
  task.start(function()
    local lease = sandbox.leased:wait()
    if lease then
      sandbox:build(plans.complete(plan, recipe.whole_root, lease.uid))
    end
  end)
  return sandbox
end

--- A pinned uid is someone's own, so nothing runs under it before a session asks for that.
---@private
---@param recipe session.Recipe
---@param blueprint session.Blueprint
---@return session.Sandbox?
function Builder:take_spare(recipe, blueprint)
  if not self.spares or blueprint.request.uid or blueprint.request.gid then
    return nil
  end
  for _, share in ipairs(blueprint.shares) do
    if not plans.may_come_late(recipe.plan, share) then
      return nil
    end
  end
  local stamp, is_blind = views.stamp(blueprint.view, blueprint.shares)
  local spare = stamp and not is_blind and self.spares:take(recipe, stamp .. "\n" .. plans.stamp())
  if spare and spare.leased:wait() then
    spare:build(plans.second(recipe.plan, blueprint))
    return spare
  elseif spare then
    spare.shell:close()
    spare:close()
  end
  return nil
end

---@private
---@param recipe session.Recipe
---@param blueprint session.Blueprint
---@return session.Sandbox
function Builder:build_whole(recipe, blueprint)
  local sandbox = self:begin(recipe, blueprint)
  -- The spares may hold the last uids.
  if sandbox.leased:wait() or not (self.spares and self.spares:discard_all()) then
    return sandbox
  end
  sandbox.shell:close()
  sandbox:close()
  task.sleep(UID_RELEASE_S)
  return self:begin(recipe, blueprint)
end

--- Raises why a sandbox did not become ready.
---@param sandbox session.Sandbox
local function refuse(sandbox)
  local outcome = sandbox.ended:wait()
  sandbox.shell:close()
  sandbox:close()
  if sandbox.leased:wait() and REQUESTS_FAULT[outcome.errno] then
    errors.invalid(outcome.failure)
  elseif descriptors.is_shortage(outcome.failure) then
    error(descriptors.refusal())
  end
  errors.raise(outcome.errno == ENOTSUP and "not_supported" or "unavailable", outcome.failure)
end

---@param blueprint session.Blueprint
---@param clear_uppers fun()? removes those on disk, which can be made only once
---@return session.Sandbox
function Builder:build(blueprint, clear_uppers)
  local recipe = recipe_for(blueprint)
  blueprint.environment = recipe.environment
  local sandbox = self:take_spare(recipe, blueprint)
  -- A spare can die just as it is taken.
  if sandbox and (not sandbox.ready:wait() or sandbox.ended.values) then
    sandbox.ended:wait()
    sandbox.shell:close()
    sandbox:close()
    sandbox = nil
    if clear_uppers then
      clear_uppers()
    end
  end
  sandbox = sandbox or self:build_whole(recipe, blueprint)
  if not sandbox.ready:wait() or sandbox.ended.values then
    refuse(sandbox)
  end
  return sandbox
end

--- From now on, each session has a spare and a mould made for the next of its kind. Both have copies of the
--- host's mounts, so there are none unless those can be watched.
function Builder:work_ahead()
  self.stop_watching = staleness.watch_mounts(function()
    self.spares:discard_all()
    self.moulds:note_mount_change()
  end)
  if self.stop_watching then
    self.moulds = moulds.new(self.spawner)
    self.spares = spares.new(function(recipe)
      local begun, sandbox = pcall(self.begin, self, recipe)
      return begun and sandbox or nil
    end)
  end
end

function Builder:discard_work_ahead()
  if self.stop_watching then
    self.spares:discard_all()
    self.moulds:discard_all()
  end
end

function Builder:stop()
  if self.stop_watching then
    self:discard_work_ahead()
    self.stop_watching()
    self.spares, self.moulds, self.stop_watching = nil, nil, nil
  end
end

return M
