--- A template interpreter: Python in a sandbox of its own, which imports once and forks a child into each
--- execution's sandbox. src/spawner/nest.h says how it does that without privilege.
local errors = require("base.errors")
local fd = require("native.fd")
local fs = require("base.fs")
local layout = require("host.execution.layout")
local process = require("native.process")
local recipes = require("host.server.pool.recipe")
local spawners = require("sandbox.spawner")
local uv = require("luv")
local warming = require("host.server.pool.warming")

local M = {}

--- A fork takes three processes in the template's cgroup, and a sandbox's keeper one in the sandbox's.
local FORKING_PROCESSES, KEEPERS = 3, 1

---@class pool.Template
---@field sandbox pool.Sandbox
---@field born_ms number
---@field uid integer? once it is ready
---@field private yard pool.Yard
---@field private recipe pool.Recipe
---@field private orders native.Fd
---@field private child_filter string
---@field private holders integer its owner, and each sandbox beneath it
local Template = {}
Template.__index = Template

---@param plan table
---@param more_processes integer
---@return table
local function copy_of(plan, more_processes)
  local copy = {}
  for name, value in pairs(plan) do
    copy[name] = value
  end
  copy.processes = plan.processes and plan.processes + more_processes
  return copy
end

--- The template alone may call `setns`. Each child adds the rules against it.
---@param decision script.Decision
---@return string of_template, string of_child
local function split_filter(decision)
  local of_template, of_child = {}, {}
  for _, rule in ipairs(decision.filter.rules) do
    table.insert(rule.call == "setns" and of_child or of_template, rule)
  end
  return recipes.compile(decision, of_template), recipes.compile(decision, of_child)
end

--- Does not wait. Raises why there can be none.
---@param yard pool.Yard
---@param recipe pool.Recipe
---@param quota execution.Quota
---@return pool.Template
function M.start(yard, recipe, quota)
  if spawners.is_rootless then
    errors.raise("unavailable", "without root, a template's children could not have uids of their own")
  end
  local number, problem = uv.fs_open(process.INSTALLATION .. "/airlock-template.so", "r", 0)
  problem = problem and fs.describe("open", "airlock-template.so", problem)
  local library = fd.adopt(errors.check("unavailable", number, problem))
  local ends = errors.check("unavailable", uv.socketpair())
  local orders, theirs = fd.adopt(ends[1]), fd.adopt(ends[2])

  local plan, filter, child_filter = copy_of(recipe.plan, FORKING_PROCESSES), split_filter(recipe.decision)
  plan.is_template, plan.bridge, plan.cpu_ms = true, false, false
  local sandbox, command = yard:build(plan, filter, quota), recipe:warm_command("template")
  command.is_template, command.fds = true, { theirs, library }
  warming.begin(sandbox, command, recipe)
  theirs:close()
  library:close()
  return setmetatable({
    yard = yard,
    recipe = recipe,
    sandbox = sandbox,
    born_ms = uv.now(),
    orders = orders,
    child_filter = child_filter,
    holders = 1,
  }, Template)
end

---@return pool.Warmth
function Template:await()
  local warmth = warming.await(self.sandbox, true)
  self.uid = not warmth.problem and self.sandbox.leased:wait().uid or nil
  return warmth
end

--- Does not wait. The sandbox holds the template until `release` is called for it.
---@param quota execution.Quota
---@param plan table
---@param mould integer?
---@return pool.Sandbox
function Template:fork(quota, plan, mould)
  local options = { template = self.uid, mould = mould }
  local sandbox = self.yard:build(copy_of(plan, KEEPERS), self.recipe.filter, quota, options)

  local command =
    { type = "warm", directory = layout.WORK, filter = self.child_filter, fds = { self.orders } }
  warming.begin(sandbox, command, self.recipe)
  self.holders = self.holders + 1
  return sandbox
end

--- The end of a template is the end of every sandbox beneath it, so it waits for the last release.
function Template:release()
  self.holders = self.holders - 1
  if self.holders == 0 then
    self.orders:close()
    self.sandbox:close()
  end
end

return M
