/* Without root, the spawner lives in a user namespace in which its own ids are the only ones. Every sandbox
 * then has those ids on the host, and gets the ones that it sees from a further namespace of its own. */
#pragma once
#include "plan/plan.h"

/* Set once, by `rootless_begin`. */
extern bool is_rootless;

/* Does nothing for root. Fails with EUSERS if this machine gives users no namespaces. `directory` is the
 * user's place for what root keeps machine-wide. */
MUST_CHECK int rootless_begin(const char *directory, struct error *err);

/* Writes "<directory>/<name>", where the directory is `for_root` or the user's. */
void rootless_path(char *path, size_t size, const char *for_root, const char *name);

/* Tells this spawner's leases from those of others that keep theirs elsewhere. 0 for root. */
uint64_t rootless_lease_domain(void);

/* What the host sees of a sandbox that sees itself as `ids`. */
struct ids rootless_host_ids(struct ids ids);

/* For a child that is about to become a sandbox or its file worker, before it changes its root directory with
 * chroot or lowers its process limit, which is then its own. Does nothing for root. */
MUST_CHECK int rootless_appear_as(struct ids ids, struct error *err);
