--- The spawner's plan for a session: the part that sessions of one kind have in common, and its shares.
local accounts = require("sandbox.accounts")
local fs = require("base.fs")
local pathname = require("base.pathname")
local plans = require("sandbox.plan")
local uv = require("luv")

local M = {}

local KINDS = { rw = "writable", ro = "readable", overlay = "overlay" }
--- A larger file is left as the host has it, or left out, so that the plan still fits.
local MAX_ETC_FILE_BYTES = 32 * 1024
local ACCOUNT_FILES = { "/etc/passwd", "/etc/group", "/etc/hosts" }
--- A shell has read from these by the time that it is running.
local SYSTEM = { "/bin", "/etc", "/lib", "/lib64", "/usr" }

---@class session.Blueprint
---@field request session.Request
---@field decision script.Decision
---@field shares session.Share[]
---@field view session.View
---@field environment table<string, string>? that its shell starts with, once it is built

--- Shows the host's file with a change.
---@param plan table
---@param path string
---@param text string
local function cover(plan, path, text)
  plans.add(plan, "file", uv.fs_realpath(path) or path, text)
end

---@param path string
---@return string?
local function of_host(path)
  return (fs.read(path, MAX_ETC_FILE_BYTES))
end

--- Without the shares, and without the account files, which depend on the uid.
---@param blueprint session.Blueprint
---@return table
function M.common(blueprint)
  local request, profile, limits = blueprint.request, blueprint.decision.profile, blueprint.decision.limits
  local plan = plans.new(blueprint.decision, blueprint.view)
  plan.uid, plan.gid = request.uid, request.gid
  plan.space_bytes, plan.space_files = limits.max_exec_workspace_delta_bytes, limits.max_files
  plan.cpu_ms = nil -- it bounds each run, and not the shell's whole life
  plan.upper_bytes = profile.session.upper_bytes

  for _, directory in ipairs(blueprint.view.directories) do
    plans.add(plan, "directory", directory)
  end
  local is_whole = profile.session.root == "host"
  local hosts = (is_whole or request.share_net) and of_host("/etc/hosts") or nil
  if not is_whole then
    plans.add_name_service(plan, hosts)
  elseif hosts then
    cover(plan, "/etc/hosts", accounts.hosts(hosts))
  end
  plan.may_show_sockets = plan.may_show_sockets or is_whole
  for _, share in ipairs(blueprint.shares) do
    plan.may_show_sockets = plan.may_show_sockets or not share.is_bind and share.mode ~= "overlay"
  end
  plans.add(plan, "space", "/airlock/run", "run")
  plans.add(plan, blueprint.view.has_host_tmp and "host_tmp" or "temp", "/tmp", "tmp")
  return plan
end

---@param plan table
---@param blueprint session.Blueprint
local function add_shares(plan, blueprint)
  plan.volatile_uppers = not blueprint.request.persist
  for _, share in ipairs(blueprint.shares) do
    local upper = share.workspace and share.workspace.upper
    plans.add(plan, KINDS[share.mode], share.target, share.source .. (upper and "\0" .. upper or ""))
  end
  for _, target in ipairs(blueprint.view.share_masks) do
    plans.add(plan, "mask", target)
  end
end

--- All but the account files.
---@param common table
---@param blueprint session.Blueprint? without it, the sandbox awaits a `second` plan
---@return table
function M.first(common, blueprint)
  local plan = { awaits_shares = not blueprint }
  for name, value in pairs(common) do
    plan[name] = type(value) == "table" and { unpack(value) } or value
  end
  if blueprint then
    add_shares(plan, blueprint)
  end
  return plan
end

--- Adds the account files.
---@param plan table
---@param whole_root boolean
---@param leased integer the uid
---@return table message
function M.complete(plan, whole_root, leased)
  local uid = plan.uid or leased
  local gid = plan.gid or uid
  if whole_root then
    cover(plan, "/etc/passwd", accounts.passwd(uid, gid, of_host("/etc/passwd")))
    cover(plan, "/etc/group", accounts.group(gid, of_host("/etc/group")))
  else
    plans.add_accounts(plan, uid, gid)
  end
  return plan
end

---@param common table
---@param blueprint session.Blueprint
---@return table message
function M.second(common, blueprint)
  local plan = {
    type = "plan",
    best_effort = common.best_effort,
    upper_bytes = common.upper_bytes,
    space_files = common.space_files,
  }
  add_shares(plan, blueprint)
  return plan
end

--- Whether a share gives the same view if it is mounted last, under a shell that is already running.
---@param common table
---@param share session.Share
---@return boolean
function M.may_come_late(common, share)
  if share.is_in_view then
    return false
  end
  for _, directory in ipairs(SYSTEM) do
    if pathname.is_within(share.target, directory) then
      return false
    end
  end
  local beneath = share.target .. "/"
  for _, entries in pairs(common) do
    for _, entry in ipairs(type(entries) == "table" and entries or {}) do
      if entry:sub(1, #beneath) == beneath then
        return false
      end
    end
  end
  return true
end

--- Text that changes with the host's files that a plan copies.
---@return string
function M.stamp()
  local parts = {}
  for index, path in ipairs(ACCOUNT_FILES) do
    local status = uv.fs_stat(path)
    parts[index] = status and ("%d %d %d"):format(status.ino, status.ctime.sec, status.ctime.nsec) or "-"
  end
  return table.concat(parts, "\n")
end

return M
