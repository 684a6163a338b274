/* PID 1 of a sandbox. It has the sandbox's uid, no capabilities and the same filter as the program.
 *
 * The host sends "run", with the lists "argument" and "variable", a "directory", "timeout_ms", and the
 * descriptors that become 0, 1, 2 and so on. Init answers "failed" if that cannot start, "exited" with the
 * wait "status", or "timed_out": it keeps the deadline too, in case the host is suspended. Then it exits, as
 * it does when the channel closes, and the kernel ends every process left in the sandbox.
 *
 * Meanwhile "measure" is answered with "unlinked", and the "bytes" of deleted files that are still open.
 *
 * For a session the host sends "become" instead, with an executable to take over as PID 1 and its standard
 * input. */
#pragma once

_Noreturn void init_main(int channel);
