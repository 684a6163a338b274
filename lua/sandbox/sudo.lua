--- Under sudo, an app's Python tools and MCP servers run as the user who called it. The host and the
--- supervisors are root without capabilities, and cannot change a process's user. So while the host still
--- can, it starts a launcher that becomes that user and starts those processes for them; see `sudo_launcher`.
local channel = require("native.channel")
local errors = require("base.errors")
local fd = require("native.fd")
local process = require("native.process")
local uv = require("luv")

local M = {}

local MAX_ID = 2 ^ 32 - 2
local GONE = "the process that starts tools as the user who called sudo has ended; restart Airlock"

--- The socket to the launcher, which supervisors share. It is false if there is to be none.
---@type native.Fd|false|nil
local launcher

--- No channel stays open, because it would keep the event loop from ending.
---@param socket native.Fd
---@param message table
local function post(socket, message)
  local opened = errors.check("supervisor_failed", channel.open(socket, function() end))
  opened:send(message)
  opened:close()
end

---@param name string
---@return integer
local function id_in(name)
  local id = tonumber((os.getenv(name) or ""):match("^%d+$"))
  if not id or id > MAX_ID then
    errors.raise("usage", name .. " must be a number, as sudo sets it; unset SUDO_UID to run tools as root")
  end
  return id --[[@as integer]]
end

--- Call it before the host drops its capabilities. It does nothing the second time, or without sudo.
function M.start_launcher()
  if launcher ~= nil or uv.getuid() ~= 0 or (os.getenv("SUDO_UID") or "") == "" or id_in("SUDO_UID") == 0 then
    return
  end
  local caller = { type = "caller", uid = id_in("SUDO_UID"), gid = id_in("SUDO_GID") }
  local pid, socket = process.start("/proc/self/exe", "airlock-launcher")
  errors.check("supervisor_failed", pid, socket)
  launcher = socket --[[@as native.Fd]]
  post(launcher, caller)
end

--- For a host that becomes a user of its own, and must then have no way to act as another.
function M.forbid_launcher()
  launcher = false
end

---@return native.Fd? socket
function M.launcher()
  return launcher or nil
end

---@class sudo.Command
---@field argv string[]
---@field env string[]? with any, the user's HOME, USER and LOGNAME are added unless it has them
---@field stdio native.Fd[] three
---@field directory native.Fd?
---@field is_installed boolean? `argv[1]` names one of Airlock's programs, which is left to end by itself

--- Has the launcher start a process. `on_end` is called once, unless the process is killed first.
---@param socket native.Fd the launcher's
---@param command sudo.Command
---@param on_end fun(status: integer?, signal: integer?, problem: string?) with `problem` if it did not start
---@return fun() kill
function M.spawn(socket, command, on_end)
  local ends = errors.check("supervisor_failed", uv.socketpair())
  local ours, theirs = fd.adopt(ends[1]), fd.adopt(ends[2])
  local opened, problem
  opened, problem = channel.open(ours, function(message)
    assert(opened):close()
    message = message or { text = GONE }
    on_end(tonumber(message.status), tonumber(message.signal), message.text)
  end)
  ours:close()
  errors.check("supervisor_failed", opened, problem)
  ---@cast opened native.Channel
  post(socket, { type = "connect", fds = { theirs } })
  theirs:close()
  local stdio = command.stdio
  opened:send({
    type = "spawn",
    ["argv[]"] = command.argv,
    ["env[]"] = command.env,
    is_installed = command.is_installed,
    fds = { stdio[1], stdio[2], stdio[3], command.directory },
  })
  return function()
    opened:close()
  end
end

return M
