--- Writes a policy's decision down as the plan that the spawner builds from (see src/plan/plan.h).
local accounts = require("sandbox.accounts")
local bundle = require("native.bundle")
local spawners = require("sandbox.spawner")
local views = require("sandbox.view")

local M = {}

M.GUEST_PYTHON_PATH = "/airlock/python"
M.GUEST_BIN = "/airlock/bin"

---@class sandbox.Needs
---@field uid integer
---@field pinned_ids {uid: integer, gid: integer}? in its place
---@field directories string[] to make in the writable space
---@field private_paths string[] host paths that must not show
---@field space_bytes number|false
---@field space_files number|false

---@param plan table
---@param kind string
---@param target string
---@param content string?
function M.add(plan, kind, target, content)
  plan[kind] = plan[kind] or {}
  table.insert(plan[kind], target .. "\0" .. (content or ""))
end

---@param plan table
---@param view view.View
local function add_view(plan, view)
  for _, bind in ipairs(view.binds) do
    M.add(plan, "bind", bind.target, bind.source)
  end
  for _, link in ipairs(view.links) do
    M.add(plan, "link", link.target, link.text)
  end
  for _, target in ipairs(view.masks) do
    M.add(plan, "mask", target)
  end
  for _, target in ipairs(view.overlays) do
    M.add(plan, "ro_overlay", target)
  end
  for _, target in ipairs(view.sockets) do
    M.add(plan, "sockets", target)
  end
end

--- For a view without the host's /etc, as is the next.
---@param plan table
---@param hosts string? the host's own list
function M.add_name_service(plan, hosts)
  M.add(plan, "file", "/etc/hosts", accounts.hosts(hosts))
  -- Without a network too: the lookup then fails at once, and is counted; see src/init/network.h.
  M.add(plan, "file", "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
end

---@param plan table
---@param uid integer
---@param gid integer
function M.add_accounts(plan, uid, gid)
  M.add(plan, "file", "/etc/passwd", accounts.passwd(uid, gid))
  M.add(plan, "file", "/etc/group", accounts.group(gid))
end

--- Airlock's own files in a sandbox of any mode.
---@param python string
---@param take fun(kind: "file"|"program", path: string, content: string)
function M.each_guest_file(python, take)
  for _, name in ipairs(bundle.names("guest/airlock/")) do
    take("file", M.GUEST_PYTHON_PATH .. "/airlock/" .. name, bundle.read("guest/airlock/" .. name))
  end
  local tool_command = "#!" .. python .. "\n" .. bundle.read("guest/airlock_tool.py")
  take("program", M.GUEST_BIN .. "/airlock-tool", tool_command)
end

--- A limit in thousandths, rounded up, since zero would mean none.
---@param value limits.Value
---@return number|false
function M.thousandths(value)
  return value and math.min(math.ceil(value * 1000), 2 ^ 40)
end

--- What every plan has, apart from its /tmp and /etc.
---@param decision script.Decision
---@param view view.View
---@return table message
function M.new(decision, view)
  local limits = decision.limits
  local plan = {
    type = "plan",
    memory_bytes = limits.max_memory_bytes,
    processes = limits.max_processes,
    cpu_ms = M.thousandths(limits.max_cpu_seconds),
    millicores = M.thousandths(limits.cpus),
    -- One byte more than is allowed tells a program that went too far from one that used exactly its share.
    file_bytes = limits.max_file_bytes and limits.max_file_bytes + 1,
    best_effort = {},
  }
  for control, rule in pairs(decision.profile.controls) do
    local may_lack = rule == "best_effort" or rule == "required_for_root" and spawners.cannot_have(control)
    plan.best_effort[#plan.best_effort + 1] = may_lack and control or nil
  end
  table.sort(plan.best_effort)
  -- The system's own directories hold no socket, so there the control is not missed.
  plan.may_show_sockets = decision.profile.read_only[1] ~= nil
    or decision.profile.controls.sockets == "required"
  add_view(plan, view)
  M.add(plan, "space", accounts.HOME, "home")
  M.add(plan, "temp", "/var/tmp", "var-tmp")
  M.add(plan, "temp", "/dev/shm", "shm")
  return plan
end

--- What the plans of all executions with one decision share.
---@param decision script.Decision
---@param view view.View
---@param directories string[] to make in the writable space
---@return table
function M.common(decision, view, directories)
  local plan, profile = M.new(decision, view), decision.profile
  plan.space_on_disk, plan.bridge = profile.workspace_storage == "disk", true
  M.add(plan, "space", "/workspace", "workspace")
  M.add(plan, "temp", "/tmp", "tmp")
  M.each_guest_file(profile.python, function(kind, path, content)
    M.add(plan, kind, path, content)
  end)
  M.add_name_service(plan)
  for _, directory in ipairs(directories) do
    M.add(plan, "directory", directory)
  end
  return plan
end

--- As with a file, one byte more than is allowed tells a program that went too far.
---@param message table a plan, or a "resize"
---@param bytes number|false
---@param files number|false
---@return table message
function M.set_space(message, bytes, files)
  message.space_bytes, message.space_files = bytes and bytes + 1, files
  return message
end

---@param common table which stays as it is
---@param uid integer
---@param space_bytes number|false
---@param space_files number|false
---@return table message
function M.complete(common, uid, space_bytes, space_files)
  local plan = {}
  for name, value in pairs(common) do
    plan[name] = value
  end
  plan.file = { unpack(common.file) }
  M.add_accounts(plan, plan.uid or uid, plan.gid or uid)
  return M.set_space(plan, space_bytes, space_files)
end

--- The plan for an execution.
---@param decision script.Decision
---@param needs sandbox.Needs
---@return table message
function M.build(decision, needs)
  local common = M.common(decision, views.of(decision.profile, needs.private_paths), needs.directories)
  if needs.pinned_ids then
    common.uid, common.gid = needs.pinned_ids.uid, needs.pinned_ids.gid
  end
  return M.complete(common, needs.uid, needs.space_bytes, needs.space_files)
end

return M
