--- The default for sessions: the host's root read-only, changes in an overlay, and a private /tmp.
---@type policy.ProfileFile
return {
  extends = "executor",
  seccomp = "session",

  session = {
    root = "host",
    hidden = { "/home", "/root", "/run" },
    share_net = true,
  },

  env = {
    set = { PYTHONUNBUFFERED = false },
    pass = { "PATH", "LANG", "LANGUAGE", "LC_*", "TERM", "COLORTERM", "NO_COLOR" },
    -- These describe the server's own place, which a session does not share.
    drop = {
      "_",
      "BASH_ENV",
      "BASH_FUNC_*",
      "DBUS_*",
      "ENV",
      "INVOCATION_ID",
      "JOURNAL_STREAM",
      "MAIL",
      "NOTIFY_SOCKET",
      "OLDPWD",
      "PWD",
      "SHLVL",
      "SSH_*",
      "SUDO_*",
      "TMPDIR",
      "XDG_*",
    },
  },

  limits = {
    max_memory_bytes = "4g",
    max_processes = 1024,
    max_exec_workspace_delta_bytes = "1g",
    max_files = 1000000,
    max_file_bytes = "off",
  },
}
