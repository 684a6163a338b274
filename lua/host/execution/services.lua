--- What the host does for an execution's tools. `supervisor.host` is the other end.
local errors = require("base.errors")
local inputs = require("host.execution.inputs")
local layout = require("host.execution.layout")
local provision = require("host.execution.provision")
local semaphore = require("base.semaphore")

local M = {}

local ISOLATED_CALLS_AT_ONCE = 4
local FILE_MODE = tonumber("644", 8)

---@class execution.Services
---@field private execution execution.Execution
---@field private cancels table<any, fun()> for the work that is under way
---@field private isolating semaphore.Semaphore
---@field private pulling semaphore.Semaphore
---@field private is_closed boolean?
local Services = {}
Services.__index = Services

---@private
---@param path string
---@return string path as the program sees it
function Services:shown(path)
  return self.execution.sandbox.paths.space .. path
end

---@param arguments {name: string}
---@return true? found, string? message, native.Fd[]? fds
function Services:read(arguments)
  local execution = self.execution
  for _, folder in ipairs({ layout.OUT .. "/" .. execution.files_folder, layout.WORK }) do
    local path = folder:sub(2) .. "/" .. arguments.name
    local opened = execution.sandbox:send_to_worker({ type = "open", path = path }):wait()
    if opened.fds then
      return true, nil, opened.fds
    end
  end
  return nil, "'" .. arguments.name .. "' is not a regular file in FILES_DIR or the current directory"
end

---@param arguments {name: string, data: string}
---@return string? path, string? message
function Services:write(arguments)
  local path = layout.OUT .. "/" .. self.execution.files_folder .. "/" .. arguments.name
  local request =
    { type = "put", path = path:sub(2), data = arguments.data, mode = FILE_MODE, modified_s = os.time() }
  local answer = self.execution.sandbox:send_to_worker(request):wait()
  return answer.type == "done" and self:shown(path) or nil, answer.text
end

---@private
---@param name string
---@param key string
function Services:fetch(name, key)
  local execution = self.execution
  if execution.input_stamps[name] or self.is_closed then
    return
  end
  local file, message = execution.request.hosting:open(key, execution.quota.bytes or nil, function(cancel)
    self.cancels[name .. "\0"] = cancel
  end)
  self.cancels[name .. "\0"] = nil
  errors.check("bad_input", file, message and "cannot pull '" .. name .. "': " .. message)
  local input = { name = name, type = "file", size = 0, file = file }
  execution.input_stamps[name] = inputs.place(execution.sandbox, { input })[name]
end

---@param arguments {name: string}
---@return string? path, string? message
function Services:pull(arguments)
  local key = (self.execution.request.references or {})[arguments.name]
  if not key then
    return nil, "'" .. arguments.name .. "' is not among this execution's hosted inputs"
  end
  self.pulling:take(self.fetch, self, arguments.name, key)
  return self:shown(layout.WORK .. "/" .. arguments.name)
end

---@private
---@param call execution.IsolatedCall
---@return table? ran, errors.Error? problem
function Services:run_isolated(call)
  if not self.cancels[call.call_id] then
    return nil, { code = "unavailable", message = "the call has ended" }
  end
  local sandbox = self.execution.request.open_sandbox(call.mode, provision.job(self.execution))
  self.cancels[call.call_id] = function()
    sandbox:stop("cancelled")
  end
  local ran, problem =
    errors.catch(require("host.execution.isolated_call").run, self.execution, sandbox, call)
  self.cancels[call.call_id] = nil
  sandbox:close()
  return ran, problem
end

---@param call execution.IsolatedCall
---@return table? ran, string? message
function Services:isolate(call)
  self.cancels[call.call_id] = function() end
  local ran, problem = self.isolating:take(self.run_isolated, self, call)
  return ran, problem and problem.message
end

---@param arguments {call_id: any}
function Services:stop_isolated(arguments)
  local cancel = self.cancels[arguments.call_id]
  self.cancels[arguments.call_id] = nil
  return cancel and cancel() or nil
end

function Services:close()
  self.is_closed = true
  while next(self.cancels) do
    self:stop_isolated({ call_id = next(self.cancels) })
  end
end

local OFFERED = { read = true, write = true, pull = true, isolate = true, stop_isolated = true }

---@param kind string
---@param arguments table
---@return any value, string? message, native.Fd[]? fds
function Services:serve(kind, arguments)
  local answer, problem = errors.catch(function()
    return { assert(OFFERED[kind] and self[kind], "there is no such service")(self, arguments) }
  end)
  if problem then
    return nil, problem.message
  end
  return answer[1], answer[2], answer[3]
end

---@param execution execution.Execution
---@return execution.Services
function M.new(execution)
  local services = { execution = execution, cancels = {} }
  services.isolating, services.pulling = semaphore.new(ISOLATED_CALLS_AT_ONCE), semaphore.new(1)
  return setmetatable(services, Services)
end

return M
