--- What an image holds: this installation, and Debian packages of this machine with all that they need.
local containers = require("sandbox.docker.containers")
local dpkg = require("sandbox.docker.dpkg")
local errors = require("base.errors")
local fs = require("base.fs")
local passwd = require("sandbox.passwd")
local pathname = require("base.pathname")
local uv = require("luv")

local M = {}

local DPKG = "/var/lib/dpkg"
local MAX_LIST_BYTES = 64 * 1024 * 1024
local MAX_LINKS = 40
local WORLD_READABLE, STICKY_AND_OPEN = 4, tonumber("1777", 8)

-- stylua: ignore
local BASE_PACKAGES = {
  "base-files", "bash", "ca-certificates", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip",
  "libc-bin", "lua-cjson", "lua-yaml", "mawk", "media-types", "netbase", "python3", "sed", "tar", "tzdata",
}
--- Only installing needs them.
local LEFT_OUT_PACKAGES = { debconf = true, dpkg = true, ["perl-base"] = true }
local LEFT_OUT_PATHS = { "/usr/share/doc", "/usr/share/info", "/usr/share/locale", "/usr/share/man" }
--- No package lists these.
local GENERATED_PATHS =
  { "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/ssl/certs", "/etc/fonts/conf.d" }

---@class rootfs.Entry
---@field type "file"|"directory"|"link"
---@field source string?
---@field data string? a file's content in place of a source, or a link's target
---@field mode integer?
---@field modified_s integer?

---@alias rootfs.Entries table<string, rootfs.Entry> by absolute path

--- Adds a path with every directory and link on the way to it, as merged /usr needs.
---@param entries rootfs.Entries
---@param path string
---@param links integer? how many have been followed
---@return string? resolved
local function add_path(entries, path, links)
  local resolved = ""
  for name in path:gmatch("[^/]+") do
    local here = name == ".." and resolved:gsub("/[^/]*$", "")
      or name == "." and resolved
      or resolved .. "/" .. name
    local status = not entries[here] and here ~= "" and uv.fs_lstat(here)
    if status and status.type == "link" then
      entries[here] = { type = "link", data = uv.fs_readlink(here) }
    elseif status and status.type == "directory" then
      entries[here] = { type = "directory" }
    elseif status and status.type == "file" and bit.band(status.mode, WORLD_READABLE) ~= 0 then
      entries[here] = { type = "file", source = here, mode = status.mode, modified_s = status.mtime.sec }
    elseif here ~= "" and not entries[here] then
      return nil
    end
    local target = here ~= "" and entries[here].type == "link" and entries[here].data
    if target then
      local whole = target:find("^/") and target or resolved .. "/" .. target
      local reached = (links or 0) < MAX_LINKS and add_path(entries, whole, (links or 0) + 1)
      if not reached then
        return nil
      end
      here = reached
    end
    resolved = here
  end
  return resolved
end

---@param entries rootfs.Entries
---@param path string
local function add_tree(entries, path)
  local resolved = add_path(entries, path)
  local status = resolved and uv.fs_lstat(path)
  for _, name in ipairs(status and status.type == "directory" and fs.list(path) or {}) do
    add_tree(entries, path .. "/" .. name)
  end
end

---@return dpkg.Installed
local function installed_packages()
  local text, problem = fs.read(DPKG .. "/status", MAX_LIST_BYTES)
  errors.check(
    "unavailable",
    text,
    tostring(problem) .. "; without dpkg, build the image from the Dockerfile"
  )
  return dpkg.installed(text --[[@as string]])
end

---@param entries rootfs.Entries
---@param list string the name of a package's list of files
local function add_listed(entries, list)
  for path in (fs.read(DPKG .. "/info/" .. list .. ".list", MAX_LIST_BYTES) or ""):gmatch("[^\n]+") do
    local is_wanted = true
    for _, left_out in ipairs(LEFT_OUT_PATHS) do
      is_wanted = is_wanted and not pathname.is_within(path, left_out)
    end
    -- Python would otherwise compile each module at every start.
    local cache = is_wanted
      and add_path(entries, path)
      and path:find("%.py$")
      and pathname.parent(path) .. "/__pycache__"
    if cache and not entries[cache] then
      add_tree(entries, cache)
    end
  end
end

---@param entries rootfs.Entries
---@param extra string[]
local function add_packages(entries, extra)
  local installed, seen = installed_packages(), setmetatable({}, { __index = LEFT_OUT_PACKAGES })
  local function add(name)
    seen[name] = true
    for _, list in ipairs(installed[name].lists) do
      add_listed(entries, list)
    end
    for _, needed in ipairs(dpkg.needed_by(installed, name)) do
      if not seen[needed] then
        add(needed)
      end
    end
  end
  for _, name in ipairs(extra) do
    errors.check(
      "bad_input",
      installed[name],
      "the package '" .. name .. "' is not installed on this machine"
    )
    add(name)
  end
  for _, name in ipairs(BASE_PACKAGES) do
    if installed[name] and not seen[name] then
      add(name)
    end
  end
end

--- The links that choose between packages, such as awk and libblas, if the chosen one is there.
---@param entries rootfs.Entries
local function add_alternatives(entries)
  for _, name in ipairs(fs.list(DPKG .. "/alternatives") or {}) do
    for path in (fs.read(DPKG .. "/alternatives/" .. name, MAX_LIST_BYTES) or ""):gmatch("\n(/[^\n]+)") do
      if entries[uv.fs_realpath(path) or ""] then
        add_path(entries, path)
      end
    end
  end
end

--- The libraries that the dynamic linker finds for these programs.
---@param entries rootfs.Entries
---@param programs string[]
local function add_libraries(entries, programs)
  local words = {}
  for index, path in ipairs(programs) do
    words[index] = "'" .. path:gsub("'", "'\\''") .. "'"
  end
  local listing = assert(io.popen("ldd " .. table.concat(words, " ") .. " 2>/dev/null"))
  local text = listing:read("*a")
  listing:close()
  errors.check("unavailable", text:find("libc.so", 1, true), "cannot list Airlock's libraries with ldd")
  for path in text:gmatch("%s(/%S+) %(0x") do
    add_path(entries, path)
  end
end

---@param entries rootfs.Entries
---@param path string
---@param entry rootfs.Entry
local function place(entries, path, entry)
  local parent = pathname.parent(path)
  if parent ~= "/" and not entries[parent] then
    place(entries, parent, { type = "directory" })
  end
  entries[path] = entry
end

---@param entries rootfs.Entries
local function add_installation(entries)
  local installation, programs = pathname.parent(uv.exepath()), {}
  for folder, pattern in pairs({ [""] = "^airlock[%a-]*$", ["/native"] = "%.so$" }) do
    for _, name in ipairs(errors.check("unavailable", fs.list(installation .. folder))) do
      local source = installation .. folder .. "/" .. name
      if name:find(pattern) and uv.fs_stat(source).type == "file" then
        table.insert(programs, source)
        local entry = { type = "file", source = uv.fs_realpath(source), mode = tonumber("755", 8) }
        place(entries, containers.INSTALLATION .. folder .. "/" .. name, entry)
      end
    end
  end
  place(entries, "/usr/bin/airlock", { type = "link", data = containers.INSTALLATION .. "/airlock" })
  add_libraries(entries, programs)
end

---@param entries rootfs.Entries
local function add_own_files(entries)
  for path, text in pairs({
    ["/etc/passwd"] = passwd.passwd(containers.UID, containers.GID),
    ["/etc/group"] = passwd.group(containers.GID),
    ["/etc/nsswitch.conf"] = "passwd: files\ngroup: files\nhosts: files dns\n",
  }) do
    place(entries, path, { type = "file", data = text, mode = tonumber("644", 8) })
  end
  place(entries, passwd.HOME, { type = "directory" })
  for _, path in ipairs({ "/tmp", "/var/tmp", containers.SCRATCH }) do
    place(entries, path, { type = "directory", mode = STICKY_AND_OPEN })
  end
end

--- Files that not everyone may read are left out, since they may be this machine's secrets.
---@param packages string[] beside the base
---@param paths string[] absolute, to copy with all that is beneath them
---@return rootfs.Entries
function M.gather(packages, paths)
  local entries = {}
  add_packages(entries, packages)
  for _, path in ipairs(GENERATED_PATHS) do
    (path:find("^/etc/") and add_tree or add_path)(entries, path)
  end
  for _, path in ipairs(paths) do
    local resolved = add_path(entries, path)
    add_tree(
      entries,
      errors.check("bad_input", resolved, "'" .. path .. "' is missing, or not everyone may read it")
    )
  end
  add_alternatives(entries)
  add_installation(entries)
  add_own_files(entries)
  return entries
end

return M
