--- What the kernel and dpkg say, with the names in it that others choose.
local dpkg = require("sandbox.docker.dpkg")
local mountinfo = require("base.mountinfo")
local procfs = require("host.control.procfs")

local M = {}

local function as_the_kernel_escapes(path)
  return (path:gsub("[ \t\n\\]", function(character)
    return ("\\%03o"):format(character:byte())
  end))
end

M.mount_table = {
  seeds = {
    "a b\\040\r - c",
    "1 0 8:1 / /a\\777 rw - ext4 /dev/a rw\n2 1 0:5 / /b ro shared:1 - tmpfs x rw",
  },
  run = function(input)
    mountinfo.parse(input)
    local path = "/" .. input
    local line = "7 1 8:1 %s %s ro,nosuid shared:1 master:2 - ext4 /dev/a rw\n"
    local mounts = mountinfo.parse(line:format(as_the_kernel_escapes(path), as_the_kernel_escapes(path)))
    assert(#mounts == 1 and mounts[1].path == path)
    assert(mounts[1].options == "ro,nosuid" and mounts[1].type == "ext4")
  end,
}

M.process_status = {
  seeds = { "bash", "a) R 9 (b\n", ") " },
  run = function(input)
    local process, name = procfs.parse_stat("7 (" .. input .. ") S 3 7 7 0 -1 0 0 0 0 0 1 2 3 4 20 0 5 0 9\n")
    assert(name == input and process.pid == 7 and process.parent == 3 and process.state == "sleeping")
    assert(process.cpu_ms == 30 and process.ended_children_cpu_ms == 70 and process.threads == 5)
  end,
}

M.package_status = {
  seeds = {
    "Package: a\nStatus: install ok installed\nArchitecture: all\nDepends: x | awk (>= 1), b:any\n\n"
      .. "Package: b\nStatus: hold ok installed\nProvides: awk (= 2)\nPre-Depends: a\n\n"
      .. "Package: x\nStatus: deinstall ok config-files\n",
  },
  run = function(input)
    local installed = dpkg.installed(input)
    for name in pairs(installed) do
      for _, needed in ipairs(dpkg.needed_by(installed, name)) do
        assert(installed[needed].lists and dpkg.needed_by(installed, needed))
      end
    end
  end,
}

return M
