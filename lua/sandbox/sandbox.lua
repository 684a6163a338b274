--- A native sandbox and its file worker, for a task to wait on.
local errors = require("base.errors")
local filter = require("native.filter")
local native = require("native.sandbox")
local spawners = require("sandbox.spawner")
local task = require("base.task")
local uv = require("luv")
local workers = require("sandbox.worker")

local M = {}

local EPERM, EUSERS = 1, 87

---@class sandbox.Sandbox
---@field handle native.Sandbox
---@field leased task.Future of {uid}, or of nil if the sandbox ended first
---@field ready task.Future of a native.Readiness, or of nil if the sandbox ended first
---@field warm task.Future of {text}, once a program that was started ahead is; or of nil likewise
---@field resized task.Future of nil likewise
---@field gone task.Future once not even an init that lingers is left
---@field ended task.Future of a native.Outcome
---@field on_exceeded fun(limit: "memory"|"processes")? for a session whose limits are watched
---@field is_warm boolean? its Python is running, and waits for the job's variables
---@field cargo {folders: string[], files: string[]?}? for init to place; see src/init/place.h
---@field prepare function? what a sandbox that is not the spawner's has in place of `build`
---@field places execution.Places? if they are not a native one's
---@field pinned_ids {uid: integer, gid: integer}? for an execution, in place of the leased uid
---@field worker_in_root boolean? whether the file worker sees the whole view, or only the writable space
---@field private worker sandbox.Worker?
local Sandbox = {}
Sandbox.__index = Sandbox

---@param outcome native.Outcome
---@return string?
local function with_remedy(outcome)
  local remedies, fix = require("sandbox.remedies"), nil
  if outcome.errno == EUSERS then
    fix = remedies.user_namespaces()
  elseif outcome.errno == EPERM and not spawners.is_rootless then
    fix = remedies.capability()
  end
  return remedies.join(outcome.failure, fix)
end

---@class sandbox.SandboxOptions
---@field share_net boolean?
---@field awaited boolean? the host has little else to do meanwhile, so init may take its core
---@field awaits_writable boolean? its second plan will bring a writable share
---@field template integer? the uid of a template's sandbox to nest it in
---@field mould integer? the id of one to start from

--- The namespaces are made while the caller works out the plan.
---@param spawner sandbox.Spawner
---@param options sandbox.SandboxOptions?
---@return sandbox.Sandbox? sandbox, string? message
function M.open(spawner, options)
  local request = { type = "open" }
  for name, value in pairs(options or {}) do
    request[name] = value
  end
  local sandbox = setmetatable({}, Sandbox)
  sandbox.leased, sandbox.ready, sandbox.ended = task.future(), task.future(), task.future()
  sandbox.warm, sandbox.resized, sandbox.gone = task.future(), task.future(), task.future()
  local handle, message = native.open(spawner.channel, function(event, details)
    if event == "exceeded" then
      if sandbox.on_exceeded then
        sandbox.on_exceeded(details.limit)
      end
      return
    elseif event == "ready" and spawners.is_rootless then
      details.uid = uv.getuid()
    elseif event == "ready" and sandbox.pinned_ids then
      details.uid = sandbox.pinned_ids.uid
    elseif event == "ended" and details.failure then
      details.failure = with_remedy(details)
    end
    sandbox[event]:resolve(details)
    if event == "ended" then
      sandbox.leased:resolve(nil)
      sandbox.ready:resolve(nil)
      sandbox.warm:resolve(nil)
      sandbox.resized:resolve(nil)
    end
  end, request)
  if not handle then
    return nil, message
  end
  sandbox.handle = handle
  return sandbox
end

---@param plan table
---@param rules policy.Filter
---@param rules_name string
function Sandbox:build(plan, rules, rules_name)
  self.handle:build(plan)
  local program, problem = filter.compile(rules.rules, rules.newest_call)
  self.handle:set_filter(
    errors.check("bad_profile", program, problem and "seccomp/" .. rules_name .. ".lua: " .. problem)
  )
end

--- Sends a request to the file worker, which the first one starts. A session's is replaced if it has ended.
---@param request table
---@return task.Future answer of type "done" or "failed"
function Sandbox:send_to_worker(request)
  if self.worker_in_root and self.worker and self.worker.gone.values then
    self.worker:close()
    self.worker = nil
  end
  self.worker = self.worker
    or workers.connect(errors.check("sandbox_failed", self.handle:start_worker(self.worker_in_root)))
  return self.worker:send(request)
end

--- Destroys the sandbox and every file in it.
function Sandbox:close()
  if self.worker then
    self.worker:close()
  end
  self.handle:close()
end

return M
