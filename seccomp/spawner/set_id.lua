--- What a sandbox may not call if it can write to a path of the host, where it could leave a set-uid or
--- set-gid program. These rules are compiled into the spawner, which loads them beside the profile's.
local SET_UID, SET_GID = tonumber("4000", 8), tonumber("2000", 8)

---@type policy.SeccompFile
return {
  -- file_setattr. No call from fchmodat2 up to it takes a mode; a later one might.
  newest_call = 469,

  refuse = {
    { calls = { "chmod", "fchmod", "creat", "mknod" }, argument = 1, has_bits = SET_UID },
    { calls = { "chmod", "fchmod", "creat", "mknod" }, argument = 1, has_bits = SET_GID },
    { calls = { "fchmodat", "fchmodat2", "open", "mknodat" }, argument = 2, has_bits = SET_UID },
    { calls = { "fchmodat", "fchmodat2", "open", "mknodat" }, argument = 2, has_bits = SET_GID },
    { calls = { "openat" }, argument = 3, has_bits = SET_UID },
    { calls = { "openat" }, argument = 3, has_bits = SET_GID },
    -- These take the mode from memory, where a filter cannot see it.
    { calls = { "openat2" }, error = "ENOSYS" },
    { calls = { "io_uring_setup" } },
  },
}
