/* A sandbox as plain data. The host writes it, so the spawner believes none of it until it is checked. */
#pragma once
#include "base/message.h"

/* A whole plan fits in a socket's buffer, so the spawner can pass one on without waiting. */
enum { PLAN_MAX_BYTES = 160 * 1024, PLAN_MAX_ENTRIES = 256 };

/* In the order in which entries with the same target are applied. */
enum entry_kind {
    ENTRY_BIND,      /* the host path `content`, read-only */
    ENTRY_MASK,      /* hides what a bind would show */
    ENTRY_LINK,      /* a symbolic link to `content` */
    ENTRY_FILE,      /* a read-only file holding `content` */
    ENTRY_PROGRAM,   /* the same, executable */
    ENTRY_DIRECTORY, /* an empty directory */
    ENTRY_KIND_COUNT,
};

/* One thing in the sandbox's root. On the wire: a field named for its kind, holding target, NUL, content. */
struct plan_entry {
    enum entry_kind kind;
    const char *target;
    const char *content;
    size_t content_length;
};

/* Limits that need a cgroup, which a machine may not offer. */
enum control { CONTROL_MEMORY, CONTROL_PROCESSES, CONTROL_CPU, CONTROL_COUNT };
extern const char *const control_names[CONTROL_COUNT];

/* Zero means no limit. */
struct plan_limits {
    uint64_t memory_bytes;
    uint64_t processes;
    uint64_t cpu_ms;
    uint64_t millicores;
    uint64_t file_bytes;
    uint64_t space_bytes;
    uint64_t space_files;
};

/* Points into the message that it was read from. */
struct plan {
    struct plan_limits limits;
    bool best_effort[CONTROL_COUNT];
    bool space_on_disk;
    struct plan_entry entries[PLAN_MAX_ENTRIES]; /* each directory before what is beneath it */
    size_t entry_count;
};

MUST_CHECK int plan_read(struct plan *plan, const struct message *message, struct error *err);
