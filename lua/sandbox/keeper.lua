--- The host's end of src/local/keeper.h, behind the interface of `sandbox.sandbox`. A subclass says
--- where the keeper comes from, in `prepare`, and what else a run needs, in `start`.
local channel = require("native.channel")
local errors = require("base.errors")
local fd = require("native.fd")
local outputs = require("native.output")
local plans = require("sandbox.plan")
local task = require("base.task")
local uv = require("luv")
local workers = require("sandbox.worker")

local M = {}

local NO_OUTPUT = { head = "", tail = "", total = 0 }

--- Never collected, which would close it.
M.STANDARD_INPUT = fd.adopt(0)

---@class sandbox.Keeper: sandbox.Sandbox
---@field protected name string for messages
---@field protected control native.Channel
---@field protected files sandbox.Worker
---@field protected announced task.Future of its "ready"
---@field protected space_directory native.Fd
---@field protected listener native.Fd
---@field protected limits policy.Limits
---@field protected output native.Output?
---@field protected is_closed boolean?
---@field private began_ns number?
---@field private stop_reason string?
local Keeper = {}

---@protected
---@param message table "ended" or "failed", and perhaps with the `limit` that was hit
function Keeper:finish(message)
  if self.ended.values then
    return
  end
  local outcome = { stdout = NO_OUTPUT, stderr = NO_OUTPUT, report = NO_OUTPUT, failure = message.text }
  if self.output then
    outcome.stdout, outcome.stderr, outcome.report = self.output:finish()
  end
  outcome.command_refused = self.began_ns ~= nil and (message.errno or "0") ~= "0"
  outcome.started = self.began_ns ~= nil and not message.errno
  outcome.exit_code, outcome.signal = tonumber(message.exit_code), tonumber(message.signal)
  outcome.stop_reason = message.killed and self.stop_reason
    or message.limit
    or message.timed_out and "deadline"
  outcome.wall_us = self.began_ns and math.floor((uv.hrtime() - self.began_ns) / 1000) or 0
  outcome.cpu_us, outcome.peak_memory_bytes =
    tonumber(message.cpu_us or 0), tonumber(message.peak_memory_bytes or 0)
  self.ended:resolve(outcome)
  self.announced:resolve(nil)
  self.ready:resolve(nil)
end

--- Gets each message after "ready".
Keeper.receive = Keeper.finish

---@protected
---@param socket native.Fd which this closes
function Keeper:connect(socket)
  local opened, problem = channel.open(socket, function(message)
    if message and message.type == "ready" then
      return self.announced:resolve(message)
    end
    self:receive(message or { text = self.name .. " ended unexpectedly" })
  end)
  socket:close()
  self.control = errors.check("sandbox_failed", opened, problem)
end

---@protected
---@param socket native.Fd which this closes
function Keeper:connect_files(socket)
  self.files = workers.connect(socket)
end

---@protected
---@param directories string[]
function Keeper:make_directories(directories)
  for _, directory in ipairs(directories) do
    local answer = self.files:send({ type = "directory", path = directory:sub(2) }):wait()
    errors.check("sandbox_failed", answer.type == "done" or nil, answer.text)
  end
end

---@protected
---@param command table
---@param run table as for a sandbox
function Keeper:run(command, run)
  if self.stop_reason or self.ended.values then
    return
  end
  local output, writers = outputs.open(run.output_limit, run.echo)
  self.output = errors.check("sandbox_failed", output, writers)
  ---@cast writers native.Fd[]
  local nothing = fd.adopt(errors.check("sandbox_failed", uv.fs_open("/dev/null", "r", 0)))
  command.fds =
    { run.forward_input and M.STANDARD_INPUT or nothing, unpack(writers, 1, run.with_report and 3 or 2) }
  command.timeout_ms = run.timeout_ms
  command.file_bytes = self.limits.max_file_bytes and self.limits.max_file_bytes + 1
  self.began_ns = uv.hrtime()
  self.control:send(command)
  for _, file in ipairs({ nothing, unpack(writers) }) do
    file:close()
  end
end

---@return table
function Keeper:progress()
  local progress = { wall_us = 0, cpu_us = 0, peak_memory_bytes = 0, stdout = NO_OUTPUT, stderr = NO_OUTPUT }
  if self.output then
    progress.wall_us = math.floor((uv.hrtime() - self.began_ns) / 1000)
    progress.stdout, progress.stderr = self.output:captures()
  end
  return progress
end

---@param tap fun(stream: string, bytes: string)
function Keeper:tap_output(tap)
  return self.output and self.output:tap(tap)
end

---@param held boolean
function Keeper:hold_output(held)
  return self.output and self.output:hold(held)
end

---@param reason string
function Keeper:stop(reason)
  if self.stop_reason or self.ended.values then
    return
  end
  self.stop_reason = reason
  if self.control then
    self.control:send({ type = "kill" })
  else
    self:finish({ killed = true })
  end
end

---@return native.Fd
function Keeper:space()
  return self.space_directory
end

---@return native.Fd
function Keeper:bridge_listener()
  return self.listener
end

---@return number
function Keeper.unlinked_bytes()
  return 0
end

---@param request table
---@return task.Future
function Keeper:send_to_worker(request)
  return self.files:send(request)
end

--- The keeper then ends every process, and itself.
function Keeper:close()
  self.is_closed = true
  for _, name in ipairs({ "control", "files", "space_directory", "listener" }) do
    if self[name] then
      self[name]:close()
    end
  end
  self:finish({ text = "it was closed" })
  if self.output then
    self.output:close()
  end
end

---@param name string
---@return any class
function M.subclass(name)
  local class = setmetatable({ name = name }, { __index = Keeper })
  class.__index = class
  return class
end

M.close = Keeper.close

---@param class table
---@return any keeper
function M.new(class)
  local keeper = { announced = task.future(), ready = task.future(), ended = task.future() }
  keeper.handle = keeper
  return setmetatable(keeper, class)
end

---@param python string
---@return string[] entries for `files.write`
function M.guest_files(python)
  local entries = {}
  plans.each_guest_file(python, function(_, path, content)
    table.insert(entries, path:sub(2))
    table.insert(entries, content)
  end)
  return entries
end

return M
