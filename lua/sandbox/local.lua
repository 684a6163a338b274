--- The mode `local`: a plain subprocess. It contains crashes and isolates nothing. src/local/main.c holds its
--- processes, its deadline and its files.
local errors = require("base.errors")
local files = require("native.files")
local helpers = require("sandbox.helper")
local plans = require("sandbox.plan")
local sandboxes = require("sandbox.sandbox")
local shims = require("sandbox.shim")
local task = require("base.task")
local uv = require("luv")

local M = {}

local STANDARD_ERROR = 2

---@class sandbox.Local: sandbox.Shim
---@field package directory native.Fd? holds `space`, the guest's files and the bridge
---@field package launcher native.Fd? if it runs a tool as the user who called sudo
---@field package guest_files string[]
local Local = sandboxes.class(shims.class)
Local.name = "airlock-local"

---@param setup sandbox.Setup
function Local:prepare(setup)
  local announcement = self.announced:wait()
  if not announcement then
    return
  end
  local root, space = announcement.path, announcement.path .. "/space"
  self.paths = {
    space = space,
    guest = root,
    home = space .. "/home",
    tmp = space .. "/tmp",
    bridge = root .. "/bridge.sock",
  }
  self.directory, self.space_directory, self.listener = unpack(announcement.fds)
  self.limits, self.guest_files = setup.decision.limits, shims.guest_files(setup.decision.profile.python)
  self:make_directories({ "/home", "/tmp", unpack(setup.directories) })
  -- Resource limits bind each process alone, and none counts processes.
  self.ready:resolve({ uid = uv.getuid(), controls_missing = { "isolation", "memory", "processes", "cpu" } })
end

---@param command table
---@param run sandbox.Run
function Local:start(command, run)
  -- A tool needs none of these, and that user's directory is closed to the host.
  if not self.launcher then
    errors.check("sandbox_failed", task.await(files.write, self.directory, self.guest_files))
    uv.fs_chmod(self.directory:path() .. plans.GUEST_BIN .. "/airlock-tool", tonumber("755", 8))
  end
  local limits = self.limits
  command.memory_bytes = limits.max_memory_bytes
  command.cpu_seconds = limits.max_cpu_seconds and math.ceil(limits.max_cpu_seconds --[[@as number]])
  self:run(command, run)
end

--- The loop runs until the directory is gone.
function Local:close()
  if self.directory then
    self.directory:close()
  end
  shims.class.close(self)
end

---@package
function Local:start_shim()
  local sockets = self.launcher and helpers.start_through(self.launcher, "airlock-local", "sandbox_failed")
    or helpers.start_with_sockets("airlock-local", 2, { STANDARD_ERROR }, "sandbox_failed")
  local control, calls = unpack(sockets)
  self:connect_files(calls)
  self:connect(control)
end

---@param launcher native.Fd? see `sandbox.sudo`
---@return sandbox.Local
function M.open(launcher)
  local sandbox = sandboxes.new(Local, { announced = task.future(), launcher = launcher })
  sandbox:start_shim()
  return sandbox
end

return M
