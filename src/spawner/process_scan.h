/* Counts a sandbox's processes and their memory through /proc, from outside the sandbox. Calls block. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

struct process_scan {
    struct buffer processes; /* private */
    struct buffer memfds;    /* private */
    uint64_t tasks;          /* processes and threads */
    uint64_t process_bytes;  /* not with files in memory, even where they are mapped */
    pid_t largest;           /* 0 if no process has any memory */
};

/* Finds every descendant of `init`. It is quick, but counts a page once for each process that has it, so
 * `process_bytes` may be too high. */
void process_scan_run(struct process_scan *scan, pid_t init);

/* The size of the files from memfd_create that those processes have open. So that a flood of descriptors
 * cannot hold up the caller, it looks for a limited time, and each `round` begins at another process. */
uint64_t process_scan_measure_memfds(struct process_scan *scan, size_t round);

/* After both of those, counts each page once. The kernel has to walk the page tables for it. So that
 * a sandbox cannot make this last, the processes that are left after 2 s keep their rough size. */
void process_scan_refine(struct process_scan *scan);
