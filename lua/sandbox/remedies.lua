--- What to change on this machine so that a missing control works.
local fs = require("base.fs")
local pathname = require("base.pathname")
local uv = require("luv")

local M = {}

local CAP_SYS_ADMIN = 21
local CONTAINER_OPTIONS = "`--cap-add SYS_ADMIN --security-opt apparmor=unconfined`"

---@param name string beneath /proc/sys
---@return string?
local function setting(name)
  return (fs.read("/proc/sys/" .. name, 64) or ""):match("%d+")
end

---@return boolean
local function is_in_container()
  return (
    uv.fs_stat("/.dockerenv")
    or uv.fs_stat("/run/.containerenv")
    or os.getenv("KUBERNETES_SERVICE_HOST")
  ) ~= nil
end

---@return string
function M.user_namespaces()
  local fix
  if setting("user/max_user_namespaces") == "0" then
    fix = "user.max_user_namespaces is 0; raise it with `sudo sysctl user.max_user_namespaces=65536`"
  elseif setting("kernel/unprivileged_userns_clone") == "0" then
    fix = "they are turned off; run `sudo sysctl kernel.unprivileged_userns_clone=1`"
  elseif setting("kernel/apparmor_restrict_unprivileged_userns") == "1" then
    local spawner = pathname.parent(uv.exepath()) .. "/airlock-spawner"
    fix = "AppArmor restricts them; put `abi <abi/4.0>, profile airlock "
      .. spawner
      .. " flags=(unconfined) { userns, }` "
      .. "in /etc/apparmor.d/airlock and load that with `sudo apparmor_parser -r`"
  elseif is_in_container() then
    fix = "this container forbids them; start it as root with " .. CONTAINER_OPTIONS
  else
    fix = "a system call filter, a chroot or user.max_user_namespaces forbids them here; lift that"
  end
  return fix .. ", or run Airlock with sudo"
end

---@param cause string
---@param fix string?
---@return string
function M.join(cause, fix)
  return fix and cause .. ". To fix it: " .. fix or cause
end

---@param message string
---@return string cause, string? fix
function M.split(message)
  local cause, fix = message:match("^(.-)%. To fix it: (.*)$")
  return cause or message, fix
end

--- For root.
---@return string? fix nil if the capability is not what is missing
function M.capability()
  local bounding = (fs.read("/proc/self/status", 64 * 1024) or ""):match("CapBnd:%s*%x*(%x%x%x%x%x%x%x)\n")
  if bounding and bit.band(tonumber(bounding, 16), 2 ^ CAP_SYS_ADMIN) == 0 then
    return "root lacks CAP_SYS_ADMIN here; start the container with "
      .. CONTAINER_OPTIONS
      .. ", or add it to the service's CapabilityBoundingSet"
  end
end

--- What holds in place of a cgroup. The watcher finds processes through these lists of children.
---@param watched string
---@param otherwise string
---@return string
function M.without_cgroup(watched, otherwise)
  return "there is no cgroup"
    .. (
      uv.fs_stat("/proc/1/task/1/children") and ", so " .. watched
      or " and /proc does not list children, so " .. otherwise
    )
end

---@param is_rootless boolean
---@return string
function M.cgroups(is_rootless)
  local is_unified = uv.fs_stat("/sys/fs/cgroup/cgroup.controllers") ~= nil
  if is_rootless and is_unified then
    return "your own systemd gave no cgroup; install dbus-user-session and log in again, or use sudo"
  elseif is_rootless then
    return "systemd delegates nothing on cgroup v1; boot with systemd.unified_cgroup_hierarchy=1, or use sudo"
  elseif is_in_container() then
    return "give the container a writable /sys/fs/cgroup, or limit the container itself"
  end
  return "make /sys/fs/cgroup writable, with memory, pids and cpu; a service needs Delegate=yes"
end

return M
