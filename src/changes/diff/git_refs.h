/* A repository's refs and reflogs, from loose files, packed-refs or reftables. */
#pragma once
#include "changes/diff/git_files.h"

struct git_ref {
    char *name;  /* a linked worktree's own start with "worktrees/NAME/" */
    char *value; /* an id, or "ref: " and a name; empty for a deletion, until the list is settled */
    size_t order;
};

struct git_refs {
    struct buffer refs; /* of struct git_ref, by name */
    struct buffer logs; /* the same for the entries of reflogs, by id */
    size_t bytes;       /* of both, which is limited */
    bool has_reftable;
    bool is_restacked; /* the session's list names tables that the workspace's git has since merged away, so
                        * these are the workspace's tables with the session's new ones on top */
    uint64_t last_update; /* of the main reftable stack */
    size_t id_bytes;      /* likewise */
};

#define auto_git_refs __attribute__((cleanup(git_refs_free)))

/* Of the reflogs that are files, it reads only those that `commit` changes. Fails if git could not use the
 * refs, or if they are too many to check. */
MUST_CHECK int git_refs_load(struct git_refs *refs, const struct git_files *files,
                             const struct git_files *commit, struct error *err);
void git_refs_free(struct git_refs *refs);

/* To `list`, which is one of the two in `refs`. A later entry replaces one of the same name. */
MUST_CHECK int git_refs_add(struct git_refs *refs, struct buffer *list, const char *store, const char *name,
                            const char *value);

void git_refs_sort(struct buffer *list);
size_t git_refs_count(const struct buffer *list);
const struct git_ref *git_refs_at(const struct buffer *list, size_t index);
/* Empty if there is no such ref. */
const char *git_refs_value(const struct git_refs *refs, const char *name);
bool git_refs_have_logged(const struct git_refs *refs, const char *id);
