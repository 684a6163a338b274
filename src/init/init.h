/* PID 1 of a sandbox. It has the sandbox's uid, no capabilities and the same filter as the program.
 *
 * The host sends "run", with the lists "argument" and "variable", a "directory", and the descriptors that
 * become 0, 1, 2 and so on. Init answers "failed" if that cannot start, or else "exited" with the wait
 * "status". Then it exits, as it does when the channel closes, and the kernel ends every process left in the
 * sandbox. */
#pragma once

_Noreturn void init_main(int channel);
