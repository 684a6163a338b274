--- All that a served execution's sandbox is built from, worked out once for every execution of its kind.
local bundle = require("native.bundle")
local command = require("host.execution.command")
local errors = require("base.errors")
local fd = require("native.fd")
local filter = require("native.filter")
local json = require("base.json")
local layout = require("host.execution.layout")
local plan_split = require("sandbox.plan_split")
local plans = require("sandbox.plan")
local provision = require("host.execution.provision")
local staleness = require("sandbox.staleness")
local views = require("sandbox.view")

local M = {}

local WARM_PACKAGE = plans.GUEST_PYTHON_PATH .. "/airlock_warm/"

---@class pool.Recipe
---@field decision script.Decision
---@field is_python boolean
---@field has_tools boolean
---@field plan table without its accounts and the size of its space
---@field mould_plan table? the part of it that a mould can hold
---@field rest_of_plan table
---@field filter string
---@field package paths string[] of the host, whose replacement a waiting sandbox would miss
---@field package bound string[] the host's side of its binds
---@field package mounts string?
---@field package stamp string
---@field private knows_import_paths boolean?
local Recipe = {}
Recipe.__index = Recipe

local keys = setmetatable({}, { __mode = "k" })

--- Executions of one app with equal keys are of one kind. The deadline is no part of a sandbox.
---@param execution execution.Execution
---@return string
function M.key(execution)
  local decision = execution.decision
  if not keys[decision] then
    local limits = {}
    for name, value in pairs(decision.limits) do
      limits[name] = value
    end
    limits.timeout_s = nil
    local variables = command.common_variables(decision)
    local described = json.encode({ decision.profile, decision.filter, limits }, { repair = true })
    local text = errors.check("bad_profile", described, "the profile is not plain data")
      .. table.concat(variables, "\0")
    keys[decision] = { python = "python" .. text, command = "command" .. text }
  end
  return keys[decision][execution.request.program and "python" or "command"]
end

---@param decision script.Decision
---@param rules native.FilterRule[]
---@return string
function M.compile(decision, rules)
  local program, problem = filter.compile(rules, decision.filter.newest_call)
  problem = problem and "seccomp/" .. decision.profile.seccomp .. ".lua: " .. problem
  return errors.check("bad_profile", program, problem)
end

---@param plan table
local function add_warm_package(plan)
  for _, name in ipairs(bundle.names("guest/airlock_warm/")) do
    plans.add(plan, "file", WARM_PACKAGE .. name, bundle.read("guest/airlock_warm/" .. name))
  end
  plans.add(plan, "file", WARM_PACKAGE .. "loader.py", bundle.read("guest/main.py"))
end

---@param execution execution.Execution
---@return pool.Recipe
function M.new(execution)
  local decision, request = execution.decision, execution.request
  local view = views.of(decision.profile, provision.private_paths(request))
  local recipe = setmetatable({
    decision = decision,
    is_python = request.program ~= nil,
    has_tools = request.app.id ~= nil,
    plan = plans.common(decision, view, { layout.WORK, layout.OUT, layout.LOGS }),
    filter = M.compile(decision, decision.filter.rules),
    paths = views.sources(decision.profile, view),
    bound = {},
  }, Recipe)
  for index, bind in ipairs(view.binds) do
    recipe.bound[index] = bind.source
  end
  if recipe.is_python then
    add_warm_package(recipe.plan)
  end
  recipe.mould_plan, recipe.rest_of_plan = plan_split.split(recipe.plan)
  recipe.stamp, recipe.mounts = fd.stamp(recipe.paths), staleness.mounts_around(recipe.bound)
  return recipe
end

---@return boolean
function Recipe:is_stale()
  return fd.stamp(self.paths) ~= self.stamp
end

---@return boolean
function Recipe:has_stale_mounts()
  return not self.mounts or staleness.mounts_around(self.bound) ~= self.mounts
end

--- Installing a package changes its directory, and makes what was imported ahead stale.
---@param paths string[]
function Recipe:watch_import_paths(paths)
  if not self.knows_import_paths and self.decision.profile.preload[1] then
    self.knows_import_paths = true
    for _, path in ipairs(paths) do
      table.insert(self.paths, path)
    end
    self.stamp = self.stamp .. fd.stamp(paths)
  end
end

--- Init's "warm", for Python in that role.
---@param role "warm"|"template"
---@return table
function Recipe:warm_command(role)
  local profile = self.decision.profile
  local arguments = { profile.python, WARM_PACKAGE .. "start.py", role }
  arguments[#arguments + 1] = self.has_tools and "airlock.stubs" or nil
  arguments[#arguments + 1] = self.has_tools and "airlock.blocking" or nil
  for _, name in ipairs(profile.preload) do
    arguments[#arguments + 1] = name
  end
  local variables = command.common_variables(self.decision)
  return { type = "warm", argument = arguments, variable = variables, directory = layout.WORK }
end

return M
