--- Starts one of the installation's programs.
local errors = require("base.errors")
local fd = require("native.fd")
local process = require("native.process")
local tables = require("base.tables")
local uv = require("luv")

local M = {}

--- It gets no environment, and a session of its own that the terminal's Ctrl-C does not reach. No thread is
--- started, so the caller can still drop its capabilities.
---@param name string
---@param options table for `uv.spawn`
---@param reason errors.Code to raise if it cannot start
---@return uv.uv_process_t
function M.start(name, options, reason)
  local handle, problem
  options.env, options.detached = {}, true
  handle, problem = uv.spawn(process.INSTALLATION .. "/" .. name, options, function()
    handle:close()
  end)
  return errors.check(reason, handle, "cannot start " .. name .. ": " .. tostring(problem))
end

--- The same, with sockets as its first `count` descriptors.
---@param name string
---@param count integer
---@param shared integer[] descriptors that follow those
---@param reason errors.Code
---@return native.Fd[] sockets the caller's ends
function M.start_with_sockets(name, count, shared, reason)
  local ours, stdio = {}, {}
  for index = 1, count do
    local ends = assert(uv.socketpair())
    ours[index], stdio[index] = fd.adopt(ends[1]), ends[2]
  end
  tables.append(stdio, shared)
  local _, problem = errors.catch(M.start, name, { stdio = stdio }, reason)
  for index = 1, count do
    uv.fs_close(stdio[index])
  end
  return problem and error(problem) or ours
end

--- For airlock-local, as the user who called sudo. If it cannot start, its sockets close.
---@param launcher native.Fd
---@param name string
---@param reason errors.Code
---@return native.Fd[] sockets the caller's ends of its standard input and output
function M.start_through(launcher, name, reason)
  local ours, stdio = {}, {}
  for index = 1, 2 do
    local ends = errors.check(reason, uv.socketpair())
    ours[index], stdio[index] = fd.adopt(ends[1]), fd.adopt(ends[2])
  end
  stdio[3] = fd.adopt(errors.check(reason, uv.fs_open("/dev/null", "w", 0)))
  local command = { argv = { name }, stdio = stdio, is_installed = true }
  require("sandbox.sudo").spawn(launcher, command, function(_, _, problem)
    if problem then
      require("base.log").error("tool_not_started", { program = name, message = problem })
    end
  end)
  for _, file in ipairs(stdio) do
    file:close()
  end
  return ours
end

return M
