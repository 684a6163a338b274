--- System calls that a sandbox may not make. Many would fail anyway for want of a capability; refusing them
--- here keeps the program away from that kernel code altogether.
local AF_NETLINK = 16
local CLONE_NEWUSER = 0x10000000
local TIOCSTI, TIOCLINUX = 0x5412, 0x541C

-- stylua: ignore
---@type policy.SeccompFile
return {
  -- futex_requeue. Later calls have not been judged, and answer ENOSYS as on an older kernel.
  newest_call = 456,

  refuse = {
    -- Mounts and namespaces. A new user namespace would hand out capabilities.
    { calls = { "mount", "umount2", "pivot_root", "chroot", "open_tree", "move_mount", "fsopen", "fsconfig",
                "fsmount", "fspick", "mount_setattr", "unshare", "setns", "open_by_handle_at" } },
    { calls = { "clone" }, argument = 0, has_bits = CLONE_NEWUSER },
    -- Its flags are in memory, where a filter cannot see them. On ENOSYS the C library uses clone instead.
    { calls = { "clone3" }, error = "ENOSYS" },

    -- Large kernel interfaces with a history of escapes. io_uring also does its work without system calls.
    { calls = { "io_uring_setup", "io_uring_enter", "io_uring_register", "bpf", "perf_event_open",
                "userfaultfd", "modify_ldt", "fanotify_init" } },

    -- Keyrings belong to the uid, so they would outlive the sandbox.
    { calls = { "add_key", "request_key", "keyctl" } },

    -- Reaching into other processes.
    { calls = { "ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "kcmp" } },

    -- Running the machine.
    { calls = { "init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot",
                "swapon", "swapoff", "acct", "syslog", "quotactl", "quotactl_fd", "iopl", "ioperm",
                "settimeofday", "clock_settime" } },

    -- Every socket family but UNIX (1), INET (2), INET6 (10) and NETLINK. That includes AF_ALG, and AF_VSOCK,
    -- which ignores network namespaces.
    { calls = { "socket", "socketpair" }, argument = 0, above = AF_NETLINK },
    { calls = { "socket" }, argument = 0, equals = { 0, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 15 } },

    -- Typing into a terminal.
    { calls = { "ioctl" }, argument = 1, equals = { TIOCSTI, TIOCLINUX } },
  },
}
