/* What is done to a freshly forked child before it runs someone else's program. */
#pragma once
#include <sys/resource.h>
#include <sys/types.h>

#include "base/message.h"

enum { PROCESS_MAX_OPEN_FILES = 8192 };

/* The kernel often queues a child behind its busy parent while another core idles. This moves it there, and
 * leaves it free to run on any. The child must not fork before the call has returned. */
void process_start_on_other_core(pid_t child);

/* True if the real, effective and saved ids are all these. */
bool process_has_only_ids(uid_t uid, gid_t gid);

/* Sets a resource limit, but never above the present hard one. Fails with -1 and errno. */
MUST_CHECK int process_lower_limit(int resource, rlim_t soft, rlim_t hard);

/* Makes this process the first that the kernel kills when memory runs out. `setting` is the path of its
 * oom_score_adj. */
MUST_CHECK int process_raise_oom_score(const char *setting, struct error *err);

/* Copies the descriptors to 0, 1, 2 and so on. `fds` names a copy of each at all times, also after a failure,
 * which is -1 and errno. The caller closes those from `count` up. */
MUST_CHECK int process_place_descriptors(int *fds, size_t count);

/* Loads a compiled system call filter. The kernel refuses an empty or malformed one. */
MUST_CHECK int process_load_program(const void *filter, size_t length, struct error *err);
/* The same for the one in the field `name`. */
MUST_CHECK int process_load_filter(const struct message *message, const char *name, struct error *err);
