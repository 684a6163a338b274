--- What airlock-diff may call, besides common.lua.
-- stylua: ignore
---@type policy.AllowList
return {
  allow = {
    { calls = { "openat2", "open_by_handle_at", "getdents64", "readlinkat", "fgetxattr", "flistxattr",
                "fstatfs" } },
    -- To drop capabilities after the scan.
    { calls = { "capget", "capset" } },
  },

  -- The libraries look for time zones, certificates and git's settings, which the worker's root lacks.
  refuse = {
    { calls = { "open", "openat", "access", "faccessat", "faccessat2", "stat", "lstat", "readlink" },
      error = "ENOENT" },
  },
}
