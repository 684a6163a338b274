--- Developers use debuggers, strace and sanitizers. These reach only the session's own processes.
---@type policy.SeccompFile
return {
  extends = "default",
  allow = { "ptrace", "process_vm_readv", "process_vm_writev", "kcmp" },
}
