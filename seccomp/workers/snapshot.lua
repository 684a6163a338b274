--- What airlock-snapshot may call, besides common.lua.
-- stylua: ignore
---@type policy.AllowList
return {
  allow = {
    { calls = { "openat", "openat2", "getdents64", "mkdirat", "symlinkat", "fchmod", "utimensat" } },
  },
}
