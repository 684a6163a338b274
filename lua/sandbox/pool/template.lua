--- A template interpreter: Python in a sandbox of its own, which imports once and forks a child into each
--- program's sandbox. src/spawner/nested.h says how it does that without privilege.
local errors = require("base.errors")
local fd = require("native.fd")
local fs = require("base.fs")
local plans = require("sandbox.plan")
local process = require("native.process")
local spawners = require("sandbox.spawner")
local specs = require("sandbox.spec")
local uv = require("luv")

local M = {}

--- A fork takes three processes in the template's cgroup, and building the child's root one in the child's.
local FORKING_PROCESSES, BUILDING_PROCESSES = 3, 1

---@class pool.Template
---@field sandbox pool.Sandbox
---@field born_ms number
---@field private queue pool.Queue
---@field private socket native.Fd on which it is asked to fork
---@field private child_plan table
---@field private child_filter string
---@field private holders integer its owner, and each sandbox beneath it
local Template = {}
Template.__index = Template

--- How the output of a program that is started ahead is captured.
---@param spec sandbox.Spec
---@return table
function M.streams(spec)
  return { output_limit = spec.limits.max_output_bytes, with_report = spec.warm_python ~= nil }
end

---@param plan table
---@param count integer
---@return table copy
local function with_more_processes(plan, count)
  local copy = plans.copy(plan)
  copy.processes = plan.processes and plan.processes + count
  return copy
end

--- The template alone may call `setns`. Each child adds the rules against it.
---@param spec sandbox.Spec
---@return string of_template, string of_child
local function split_filter(spec)
  local of_template, of_child = {}, {}
  for _, rule in ipairs(specs.filter_rules(spec)) do
    table.insert(rule.call == "setns" and of_child or of_template, rule)
  end
  return specs.compile_filter(spec, of_template), specs.compile_filter(spec, of_child)
end

--- Does not wait. Raises why there can be none.
---@param queue pool.Queue
---@param command table init's "warm"
---@return pool.Template
function M.start(queue, command)
  if spawners.is_rootless then
    errors.raise("unavailable", "without root, a template's children could not have uids of their own")
  end
  local number, problem = uv.fs_open(process.INSTALLATION .. "/airlock-template.so", "r", 0)
  problem = problem and fs.describe("open", "airlock-template.so", problem)
  local library = fd.adopt(errors.check("unavailable", number, problem))
  local ends = errors.check("unavailable", uv.socketpair())
  local ours, theirs = fd.adopt(ends[1]), fd.adopt(ends[2])

  local plan, filter, child_filter =
    with_more_processes(queue.plan, FORKING_PROCESSES), split_filter(queue.spec)
  plan.is_template, plan.bridge, plan.cpu_ms = true, false, false
  local sandbox = queue:build({ filter = filter }, plan)
  command.is_template, command.fds = true, { theirs, library }
  sandbox:warm_up(command, M.streams(queue.spec))
  theirs:close()
  library:close()
  return setmetatable({
    queue = queue,
    sandbox = sandbox,
    born_ms = uv.now(),
    socket = ours,
    child_plan = with_more_processes(queue.plan, BUILDING_PROCESSES),
    child_filter = child_filter,
    holders = 1,
  }, Template)
end

--- For a template that is ready. Does not wait. The sandbox holds the template until nothing of it is left.
---@param directory string to start in
---@return pool.Sandbox
function Template:fork(directory)
  local sandbox = self.queue:build({ template = self.sandbox.leased:wait().uid }, self.child_plan)
  local command = { type = "warm", directory = directory, filter = self.child_filter, fds = { self.socket } }
  sandbox:warm_up(command, M.streams(self.queue.spec))
  self.holders = self.holders + 1
  function sandbox.on_closed()
    self:release()
  end
  return sandbox
end

--- The end of a template is the end of every sandbox beneath it, so it waits for the last release.
function Template:release()
  self.holders = self.holders - 1
  if self.holders == 0 then
    self.socket:close()
    self.sandbox:close()
  end
end

return M
