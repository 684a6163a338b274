--- Gets a cgroup for a rootless spawner from the user's systemd. A login over SSH or at a console is in a
--- cgroup of root's, but the user's own service manager will delegate one on request.
--- It blocks, and is only for the start, before the spawner has its ceiling.
local fs = require("base.fs")
local pathname = require("base.pathname")
local uv = require("luv")

local M = {}

local MOUNT = "/sys/fs/cgroup"
local MAX_WAIT_S, POLL_MS, POLLS_PER_JOB_CHECK = 10, 2, 25
local MAX_FILE_BYTES = 64 * 1024

---@param pid integer|"self"
---@return string path beneath the mount
local function cgroup_of(pid)
  return ("\n" .. (fs.read("/proc/" .. pid .. "/cgroup", MAX_FILE_BYTES) or "")):match("\n0::([^\n]*)") or "/"
end

--- Whether there is a cgroup above ours that we can write to, as in a desktop's terminal or a user's service.
---@return boolean
local function is_delegated()
  local path = cgroup_of("self")
  while path ~= "/" do
    path = pathname.parent(path)
    if uv.fs_access(MOUNT .. path, "W") then
      return true
    end
  end
  return false
end

---@param runtime_directory string
---@param arguments string
---@return string output empty if the call failed
local function busctl(runtime_directory, arguments)
  local command = "unset DBUS_SESSION_BUS_ADDRESS; XDG_RUNTIME_DIR='%s' busctl --user "
    .. "--timeout=%d %s </dev/null 2>/dev/null"
  local pipe = io.popen(command:format(runtime_directory:gsub("'", [['\'']]), MAX_WAIT_S, arguments))
  local output = pipe and pipe:read("*a") or ""
  return pipe and pipe:close() and output or ""
end

--- Returns once systemd has moved the process into a new scope, or has given up.
---@param runtime_directory string
---@param pid integer
---@return string? scope its cgroup
local function start_scope(runtime_directory, pid)
  local name = ("airlock-%s.scope"):format(require("native.crypto").random_hex(8))
  local request = "call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager "
    .. "StartTransientUnit 'ssa(sv)a(sa(sv))' %s fail 3 PIDs au 1 %d Delegate b true "
    .. "CollectMode s inactive-or-failed 0"
  local job = busctl(runtime_directory, request:format(name, pid)):match('^o "([%w/_]+)"')
  for poll = 1, MAX_WAIT_S * 1000 / POLL_MS do
    local path = cgroup_of(pid)
    if pathname.base_name(path) == name then
      return MOUNT .. path
    elseif not job then
      return nil
    elseif poll % POLLS_PER_JOB_CHECK == 0 then
      local question = "get-property org.freedesktop.systemd1 " .. job .. " org.freedesktop.systemd1.Job Id"
      job = busctl(runtime_directory, question) ~= "" and job or nil
    end
    uv.sleep(POLL_MS)
  end
  return nil
end

--- Does nothing if the user has a cgroup already, or no systemd to ask. The spawner finds out for itself what
--- it can use, and systemd removes the scope when the spawner has ended.
---@param pid integer the spawner's
function M.provide(pid)
  local runtime_directory = os.getenv("XDG_RUNTIME_DIR") or ("/run/user/" .. uv.getuid())
  if
    not uv.fs_stat(MOUNT .. "/cgroup.controllers")
    or not uv.fs_stat(runtime_directory .. "/systemd")
    or is_delegated()
  then
    return
  end
  local scope = start_scope(runtime_directory, pid)
  -- A cgroup that holds a process cannot give its controllers to the sandboxes' cgroups.
  local procs = scope
    and uv.fs_mkdir(scope .. "/spawner", tonumber("755", 8))
    and uv.fs_open(scope .. "/spawner/cgroup.procs", "w", 0)
  if procs then
    uv.fs_write(procs, tostring(pid))
    uv.fs_close(procs)
  end
end

return M
