--- A native sandbox and its file worker, for a task to wait on.
local channel = require("native.channel")
local failure = require("host.failure")
local filter = require("native.filter")
local native = require("native.sandbox")
local task = require("host.task")

local M = {}

---@class backend.Sandbox
---@field handle native.Sandbox
---@field leased task.Future of {uid}, or of nil if the sandbox ended first
---@field ready task.Future of a native.Readiness, or of nil if the sandbox ended first
---@field ended task.Future of a native.Outcome
---@field private worker native.Channel?
---@field private worker_failure table?
---@field private answers task.Future[]
local Sandbox = {}
Sandbox.__index = Sandbox

--- The namespaces are made while the caller works out the plan.
---@param spawner backend.Spawner
---@return backend.Sandbox? sandbox, string? message
function M.open(spawner)
  local sandbox = setmetatable({ answers = {} }, Sandbox)
  sandbox.leased, sandbox.ready, sandbox.ended = task.future(), task.future(), task.future()
  local handle, message = native.open(spawner.channel, function(event, details)
    sandbox[event]:resolve(details)
    if event == "ended" then
      sandbox.leased:resolve(nil)
      sandbox.ready:resolve(nil)
    end
  end)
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
    failure.check("bad_profile", program, problem and "seccomp/" .. rules_name .. ".lua: " .. problem)
  )
end

---@private
---@param message table?
function Sandbox:receive_from_worker(message)
  if message and #self.answers > 0 then
    return table.remove(self.answers, 1):resolve(message)
  end
  self.worker_failure = self.worker_failure or message or { type = "failed", text = "the file worker ended" }
  while #self.answers > 0 do
    table.remove(self.answers, 1):resolve(self.worker_failure)
  end
end

--- Sends a request of src/workspace/calls.h to the file worker, which the first one starts.
---@param request table
---@return task.Future answer of type "done" or "failed"
function Sandbox:send_to_worker(request)
  if not self.worker then
    local socket = failure.check("sandbox_failed", self.handle:start_worker())
    local worker, message = channel.open(socket, function(answer)
      self:receive_from_worker(answer)
    end)
    socket:close()
    self.worker = failure.check("sandbox_failed", worker, message)
  end
  local answer = task.future()
  if self.worker_failure then
    answer:resolve(self.worker_failure)
  else
    table.insert(self.answers, answer)
    self.worker:send(request)
  end
  return answer
end

--- Destroys the sandbox and every file in it.
function Sandbox:close()
  if self.worker then
    self.worker:close()
  end
  self.handle:close()
end

return M
