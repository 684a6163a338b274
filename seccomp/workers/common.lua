--- What every worker may call. The lists in this folder are compiled into the workers, so nothing changes
--- them at run time. A call that is neither allowed nor refused stops the worker with an error that names it.
--- Names that the machine's architecture lacks are skipped, so list every name that a C library may use.
local PROT_NONE, PROT_READ, PROT_WRITE = 0, 1, 2
local F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC = 1, 2, 3, 4, 1030

-- stylua: ignore
---@type policy.AllowList
return {
  -- futex_requeue. Later calls answer ENOSYS, on which a newer C library uses the older call.
  newest_call = 456,

  allow = {
    -- The channel to the host, and descriptors that the worker already has.
    { calls = { "recvmsg", "sendmsg", "read", "pread64", "write", "pwrite64", "writev", "lseek", "close",
                "poll", "ppoll", "fstat", "newfstatat", "statx" } },
    -- Not F_SETOWN, which would send signals to other processes.
    { calls = { "fcntl" }, argument = 1, equals = { F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC } },

    -- Memory, but none that can be executed. qsort asks sysinfo how much there is.
    { calls = { "brk", "munmap", "mremap", "madvise", "sysinfo" } },
    { calls = { "mmap", "mprotect" }, argument = 2,
      equals = { PROT_NONE, PROT_READ, PROT_WRITE, PROT_READ + PROT_WRITE } },

    -- What the C library and the sanitizers do by themselves.
    { calls = { "exit", "exit_group", "restart_syscall", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn",
                "sigaltstack", "futex", "sched_yield", "getrandom", "getpid", "gettid", "getuid", "geteuid",
                "getgid", "getegid", "clock_gettime", "gettimeofday", "time", "nanosleep",
                "clock_nanosleep" } },
  },

  -- Libraries try these and do without.
  refuse = {
    { calls = { "ioctl" }, error = "ENOTTY" },
    -- abort() then ends the process with a fault.
    { calls = { "tgkill" } },
  },
}
