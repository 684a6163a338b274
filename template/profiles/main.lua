--- The sandbox that this app's programs get. What it leaves out comes from `executor`, which has no network.
---@type policy.ProfileFile
return {
  extends = "executor",
  read_only = {}, -- host paths to show
  env = { pass = {} }, -- the caller's variables to pass on
  limits = { timeout_s = 60, max_memory_bytes = "512m" },

  -- A caller may ask for up to five minutes, but for no other profile or mode.
  ceiling = { timeout_s = 300, profiles = {}, modes = {} },
}
