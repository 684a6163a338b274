--- The mode `local`: a plain subprocess behind the interface of `host.backend.sandbox`. It contains crashes
--- and isolates nothing. src/local/main.c holds its processes, its deadline and its files.
local bundle = require("native.bundle")
local channel = require("native.channel")
local failure = require("host.failure")
local fd = require("native.fd")
local files = require("native.files")
local outputs = require("native.output")
local plans = require("host.backend.plan")
local process = require("native.process")
local task = require("host.task")
local uv = require("luv")
local workers = require("host.backend.worker")

local M = {}

local NO_OUTPUT = { head = "", tail = "", total = 0 }

--- Never collected, which would close it.
local standard_input = fd.adopt(0)

---@class backend.Local: backend.Sandbox
---@field root string? the directory that holds `space`, the guest's files and the bridge
---@field package control native.Channel
---@field package files backend.Worker
---@field package announced task.Future
---@field package fds native.Fd[]
---@field package limits policy.Limits
---@field package guest_files string[]
---@field package output native.Output?
---@field package began_ns number?
---@field package stop_reason string?
local Local = {}
Local.__index = Local

---@package
---@param message table "ended" or "failed"
function Local:finish(message)
  if self.ended.values then
    return
  end
  local outcome = { stdout = NO_OUTPUT, stderr = NO_OUTPUT, report = NO_OUTPUT, failure = message.text }
  if self.output then
    outcome.stdout, outcome.stderr, outcome.report = self.output:finish()
  end
  outcome.command_refused = self.began_ns ~= nil and message.errno ~= nil
  outcome.started = self.began_ns ~= nil and not outcome.command_refused
  outcome.exit_code, outcome.signal = tonumber(message.exit_code), tonumber(message.signal)
  outcome.stop_reason = message.timed_out and "deadline" or message.killed and self.stop_reason
  outcome.wall_us = self.began_ns and math.floor((uv.hrtime() - self.began_ns) / 1000) or 0
  outcome.cpu_us, outcome.peak_memory_bytes =
    tonumber(message.cpu_us or 0), tonumber(message.peak_memory_bytes or 0)
  self.ended:resolve(outcome)
  self.announced:resolve(nil)
  self.ready:resolve(nil)
end

---@param python string
---@return string[] entries for `files.write`
local function guest_files(python)
  local entries =
    { "airlock/bin/airlock-tool", "#!" .. python .. "\n" .. bundle.read("guest/airlock_tool.py") }
  for _, name in ipairs(bundle.names("guest/airlock/")) do
    entries[#entries + 1] = "airlock/python/airlock/" .. name
    entries[#entries + 1] = bundle.read("guest/airlock/" .. name)
  end
  return entries
end

--- Stands in for `build`. It starts no thread, so that the host can still drop its capabilities.
---@param decision script.Decision
---@param directories string[] to make in the writable space
function Local:prepare(decision, directories)
  local announcement = self.announced:wait()
  if not announcement then
    return
  end
  self.root, self.fds, self.limits = announcement.path, announcement.fds, decision.limits
  self.guest_files = guest_files(decision.profile.python)
  for _, directory in ipairs({ "/home", "/tmp", unpack(directories) }) do
    local answer = self.files:send({ type = "directory", path = directory:sub(2) }):wait()
    failure.check("sandbox_failed", answer.type == "done" or nil, answer.text)
  end
  -- Resource limits bind each process alone, and none counts processes.
  self.ready:resolve({ uid = uv.getuid(), controls_missing = { "isolation", "memory", "processes", "cpu" } })
end

---@param command table
---@param run table as for a sandbox
function Local:start(command, run)
  failure.check("sandbox_failed", task.await(files.write, self.fds[1], self.guest_files))
  uv.fs_chmod(self.fds[1]:path() .. plans.GUEST_BIN .. "/airlock-tool", tonumber("755", 8))
  if self.stop_reason or self.ended.values then
    return
  end
  local output, writers = outputs.open(run.output_limit, run.echo)
  self.output = failure.check("sandbox_failed", output, writers)
  ---@cast writers native.Fd[]
  local nothing = fd.adopt(failure.check("sandbox_failed", uv.fs_open("/dev/null", "r", 0)))
  local limits = self.limits
  command.fds =
    { run.forward_input and standard_input or nothing, unpack(writers, 1, run.with_report and 3 or 2) }
  command.timeout_ms, command.memory_bytes = run.timeout_ms, limits.max_memory_bytes
  command.file_bytes = limits.max_file_bytes and limits.max_file_bytes + 1
  command.cpu_seconds = limits.max_cpu_seconds and math.ceil(limits.max_cpu_seconds --[[@as number]])
  self.began_ns = uv.hrtime()
  self.control:send(command)
  for _, file in ipairs({ nothing, unpack(writers) }) do
    file:close()
  end
end

---@return table
function Local:progress()
  local nothing = { head = "", tail = "", total = 0 }
  local progress = { wall_us = 0, cpu_us = 0, peak_memory_bytes = 0, stdout = nothing, stderr = nothing }
  if self.output then
    progress.wall_us = math.floor((uv.hrtime() - self.began_ns) / 1000)
    progress.stdout, progress.stderr = self.output:captures()
  end
  return progress
end

---@param tap fun(stream: string, bytes: string)
function Local:tap_output(tap)
  return self.output and self.output:tap(tap)
end

---@param held boolean
function Local:hold_output(held)
  return self.output and self.output:hold(held)
end

---@param reason string
function Local:stop(reason)
  if not self.stop_reason and not self.ended.values then
    self.stop_reason = reason
    self.control:send({ type = "kill" })
  end
end

---@return native.Fd
function Local:space()
  return self.fds[2]
end

---@return native.Fd
function Local:bridge_listener()
  return self.fds[3]
end

---@return number
function Local.unlinked_bytes()
  return 0
end

---@param request table
---@return task.Future
function Local:send_to_worker(request)
  return self.files:send(request)
end

--- The loop runs until the directory is gone.
function Local:close()
  self.control:close()
  self.files:close()
  for _, resource in ipairs({ self.fds[1], self.fds[2], self.fds[3] }) do
    resource:close()
  end
  self:finish({ text = "it was closed" })
  if self.output then
    self.output:close()
  end
end

---@return native.Fd control, native.Fd files
local function start_keeper()
  local control, calls = assert(uv.socketpair()), assert(uv.socketpair())
  local keeper, problem
  local options = { stdio = { control[2], calls[2], 2 }, env = {}, detached = true }
  keeper, problem = uv.spawn(process.INSTALLATION .. "/airlock-local", options --[[@as any]], function()
    keeper:close()
  end)
  uv.fs_close(control[2])
  uv.fs_close(calls[2])
  local ours = { fd.adopt(control[1]), fd.adopt(calls[1]) }
  failure.check("sandbox_failed", keeper, "cannot start airlock-local: " .. tostring(problem))
  return ours[1], ours[2]
end

---@return backend.Local
function M.open()
  local control, calls = start_keeper()
  local sandbox = setmetatable({ files = workers.connect(calls), fds = {} }, Local)
  sandbox.announced, sandbox.ready, sandbox.ended = task.future(), task.future(), task.future()
  sandbox.handle = sandbox --[[@as any]]
  local opened, problem = channel.open(control, function(message)
    if message and message.type == "ready" then
      return sandbox.announced:resolve(message)
    end
    sandbox:finish(message or { text = "airlock-local ended unexpectedly" })
  end)
  control:close()
  sandbox.control = failure.check("sandbox_failed", opened, problem)
  return sandbox
end

return M
