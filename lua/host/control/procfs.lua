--- A sandbox's processes and mounts, from its own /proc. Nothing runs inside it, so a busy or stuck one
--- answers.
local directories = require("native.directory")
local fd = require("native.fd")
local mountinfo = require("base.mountinfo")
local task = require("base.task")
local uv = require("luv")

local M = {}

local MAX_PROCESSES = 4096
local MAX_COMMAND_BYTES, MAX_MOUNTS_BYTES, CHUNK_BYTES = 1024, 1024 * 1024, 4096
--- The kernel's USER_HZ is 100 on every architecture that Airlock runs on.
local MS_PER_TICK = 10
local STATES = { R = "running", S = "sleeping", D = "waiting", T = "stopped", t = "traced", Z = "zombie" }

---@param path string
---@param max_bytes integer
---@return string text empty if the process has gone
local function read(path, max_bytes)
  local number = task.await_fs(uv.fs_open, path, fd.READ_NO_FOLLOW, 0)
  if not number then
    return ""
  end
  local file, text = fd.adopt(number), ""
  repeat
    local chunk = task.await_fs(uv.fs_read, number, CHUNK_BYTES, -1) or ""
    text = text .. chunk
  until chunk == "" or #text >= max_bytes
  file:close()
  return text:sub(1, max_bytes)
end

--- A process chooses its name, which may hold brackets and spaces.
---@param stat string
---@return table? process, string? name
function M.parse_stat(stat)
  local pid, name, rest = stat:match("^(%d+) %((.*)%) (.*)$")
  if not pid then
    return nil
  end
  local fields = {}
  for field in rest:gmatch("%S+") do
    fields[#fields + 1] = tonumber(field) or field
  end
  local process = {
    pid = tonumber(pid),
    parent = fields[2],
    state = STATES[fields[1]] or fields[1],
    cpu_ms = (fields[12] + fields[13]) * MS_PER_TICK,
    ended_children_cpu_ms = (fields[14] + fields[15]) * MS_PER_TICK,
    threads = fields[18],
  }
  return process, name
end

---@param directory string
---@return table?
local function describe(directory)
  local process, name = M.parse_stat(read(directory .. "/stat", CHUNK_BYTES))
  if not process then
    return nil
  end
  local command = read(directory .. "/cmdline", MAX_COMMAND_BYTES):gsub("%z+$", ""):gsub("%z", " ")
  local resident_kib = read(directory .. "/status", 4 * CHUNK_BYTES):match("\nVmRSS:%s*(%d+)")
  process.memory_bytes = (tonumber(resident_kib) or 0) * 1024
  process.command = command ~= "" and command or "[" .. name .. "]"
  return process
end

---@param root native.Fd the sandbox's
---@return table[] processes by pid, as the sandbox numbers them
function M.processes(root)
  local proc, pids, processes = root:path() .. "/proc/", {}, {}
  for _, name in ipairs(task.await(directories.list, proc) or {}) do
    pids[#pids + 1] = name:find("^%d+$") and tonumber(name) or nil
  end
  table.sort(pids)
  for index = 1, math.min(#pids, MAX_PROCESSES) do
    processes[#processes + 1] = describe(proc .. pids[index])
  end
  return processes
end

--- As the kernel has them, which may be more than the plan names.
---@param root native.Fd
---@return table[]
function M.mounts(root)
  local mounts = {}
  for id, mount in ipairs(mountinfo.parse(read(root:path() .. "/proc/1/mountinfo", MAX_MOUNTS_BYTES))) do
    local mode, options = mount.options:sub(1, 2), mount.options:sub(4)
    mounts[id] = { id = id, path = mount.path, mode = mode, type = mount.type, options = options }
  end
  table.sort(mounts, function(a, b)
    return a.path < b.path or a.path == b.path and a.id < b.id
  end)
  return mounts
end

return M
