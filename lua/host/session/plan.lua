--- The spawner's plan for a session.
local accounts = require("host.backend.accounts")
local fs = require("host.fs")
local plans = require("host.backend.plan")
local uv = require("luv")

local M = {}

local KINDS = { rw = "writable", ro = "readable", overlay = "overlay" }
--- A larger file is left as the host has it, or left out, so that the plan still fits.
local MAX_ETC_FILE_BYTES = 32 * 1024

---@class session.Blueprint
---@field spec session.Spec
---@field decision script.Decision
---@field shares session.Share[]
---@field view session.View

---@param plan table
---@param whole_root boolean
---@param uid integer
---@param gid integer
local function add_etc(plan, whole_root, uid, gid)
  if not whole_root then
    return plans.add_bare_etc(plan, uid, gid)
  end
  local function of_host(path)
    return (fs.read(path, MAX_ETC_FILE_BYTES))
  end
  local function cover(path, text)
    plans.add(plan, "file", uv.fs_realpath(path) or path, text)
  end
  cover("/etc/passwd", accounts.passwd(uid, gid, of_host("/etc/passwd")))
  cover("/etc/group", accounts.group(gid, of_host("/etc/group")))
  local hosts = of_host("/etc/hosts")
  if hosts then
    cover("/etc/hosts", accounts.hosts(hosts))
  end
end

---@param blueprint session.Blueprint
---@param leased integer the uid
---@return table message
function M.build(blueprint, leased)
  local spec, profile, limits = blueprint.spec, blueprint.decision.profile, blueprint.decision.limits
  local plan = plans.new(blueprint.decision, blueprint.view)
  plan.uid, plan.gid = spec.uid, spec.gid
  plan.space_bytes, plan.space_files = limits.max_exec_workspace_delta_bytes, limits.max_files
  plan.upper_bytes = profile.session.upper_bytes

  for _, directory in ipairs(blueprint.view.directories) do
    plans.add(plan, "directory", directory)
  end
  plans.add(plan, "space", "/airlock/run", "run")
  plans.add(plan, profile.session.tmp == "host" and "host_tmp" or "temp", "/tmp", "tmp")
  for _, share in ipairs(blueprint.shares) do
    local upper = share.workspace and share.workspace.upper
    plans.add(plan, KINDS[share.mode], share.target, share.source .. (upper and "\0" .. upper or ""))
  end
  local uid = spec.uid or leased
  add_etc(plan, profile.session.root == "host", uid, spec.gid or uid)
  return plan
end

return M
