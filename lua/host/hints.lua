--- Advice for a run that failed because its sandbox lacks something that the host has.
local pathname = require("base.pathname")
local task = require("base.task")
local uv = require("luv")

local M = {}

local MAX_OUTPUT_BYTES = 512
local SYSTEM_DIRECTORIES = { usr = true, bin = true, sbin = true, lib = true, lib64 = true }
--- How bash, dash, env and make, and then Python, say that there is no such command.
local COMPLAINTS = {
  "([^%s:]+): command not found$",
  "([^%s:]+): not found$",
  "([^%s:]+): No such file or directory$",
  "No such file or directory: (%S+)$",
}

---@param ceiling policy.Ceiling
---@return string
function M.no_network_in_session(ceiling)
  local fact = "This session has only a loopback of its own, without the host's services. "
  if ceiling.share_net == false then
    return fact .. "Its profile's ceiling.share_net forbids a network."
  end
  return fact
    .. "To allow the network, create it with share_net: true (airlock session open --share-net, "
    .. "or airlock mcp --allow-network)."
end

---@param path string
---@return string? real
local function find_executable(path)
  local real = task.await_fs(uv.fs_realpath, path)
  local status = real and task.await_fs(uv.fs_stat, real)
  return status and status.type == "file" and bit.band(status.mode, tonumber("111", 8)) ~= 0 and real or nil
end

---@param name string
---@return string? path, string? real
local function find_on_host(name)
  if name:find("/") then
    return name, name:find("^/") and find_executable(name) or nil
  end
  for directory in (os.getenv("PATH") or ""):gmatch("[^:]+") do
    local real = directory:find("^/") and find_executable(directory .. "/" .. name)
    if real then
      return directory .. "/" .. name, real
    end
  end
end

--- An installation's libraries usually lie beside its bin. In a home, so do credentials.
---@param path string
---@return string
local function directory_to_show(path)
  local prefix = pathname.parent(path):match("^(/.+/.+)/s?bin$")
  local is_personal = prefix
    and (prefix:find("^/home/[^/]+$") or prefix:find("/%.[^/]+$") or prefix == os.getenv("HOME"))
  return not is_personal and prefix or pathname.parent(path)
end

--- Waits.
---@param name string of a command that a sandbox did not find
---@param shown string[] besides the system's directories
---@return string? hint if the host has it elsewhere
function M.missing_command(name, shown)
  local path, real = find_on_host(name)
  local options = {}
  for _, place in ipairs(real and { path, real } or {}) do
    local option, is_visible = "--show " .. directory_to_show(place), SYSTEM_DIRECTORIES[place:match("[^/]+")]
    for _, directory in ipairs(shown) do
      is_visible = is_visible or pathname.is_within(place, directory)
    end
    options[#options + 1] = not is_visible and option ~= options[1] and option or nil
  end
  local hint = "The host has %s, which a sandbox does not see by default. "
    .. "Start Airlock with %s, and run it by that path."
  return options[1] and hint:format(path, table.concat(options, " "))
end

--- Waits. The output is the program's own, so it only chooses which name is looked up.
---@param output string what a run that failed printed last
---@param shown string[]
---@return string? hint
function M.from_output(output, shown)
  local name
  for line in output:sub(-MAX_OUTPUT_BYTES):gmatch("[^\n]+") do
    for _, complaint in ipairs(COMPLAINTS) do
      name = line:match(complaint) or name
    end
  end
  name = name and name:gsub("\226\128[\152\153]", ""):match("^'?([%w/._+@-]+)'?$")
  return name and M.missing_command(name, shown)
end

return M
