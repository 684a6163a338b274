--- The default for executions, and what every other profile extends unless it says otherwise.
---@type policy.ProfileFile
return {
  python = "/usr/bin/python3",

  -- Shown read-only where the host has them. The rest of /etc is generated.
  system_paths = {
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/java-*",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/matplotlibrc",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/python3.*",
    "/etc/services",
    "/var/cache/fontconfig",
  },

  env = {
    default = { PATH = "/usr/local/bin:/usr/bin:/bin", LANG = "C.UTF-8" },
    set = { PYTHONUNBUFFERED = "1" }, -- so that output shows as it happens, and survives a kill
    pass = { "TZ" },
  },

  session = {
    root = "system",
    hidden = {},
    tmp = "private",
    share_net = false,
    workspace_mode = "overlay",
    environment = "listed",
    upper_bytes = "2g",
    allow_root = false,
  },

  seccomp = "default",
  workspace_storage = "memory",
  -- Most users, and most containers, cannot have cgroups or a second uid. Their results name what is missing.
  controls = {
    memory = "required_for_root",
    processes = "required_for_root",
    cpu = "required_for_root",
    uid = "required_for_root",
    idmap = "best_effort",
    loopback = "best_effort",
    pivot_root = "best_effort",
  },
  ceiling = { timeout_s = 24 * 60 * 60 },
}
