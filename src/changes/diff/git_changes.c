#include "changes/diff/git_changes.h"

#include <stdio.h>
#include <string.h>

#include "changes/diff/git_history.h"
#include "changes/diff/git_reftable.h"

#define KEPT_DIRECTORY "refs/airlock/kept"

enum { MAX_COUNTED_REFS = 100, MAX_LISTED_COMMITS = 10, MAX_KEPT = 10 * 1000 };

struct move {
    const char *name;
    const char *old;
    const char *new;
};

struct comparison {
    struct git_refs before;
    struct git_refs after;
    struct buffer moves;
    struct git_history history;
    bool has_alternates; /* so an object that is not here may well exist */
};

static void comparison_free(struct comparison *comparison)
{
    git_refs_free(&comparison->before);
    git_refs_free(&comparison->after);
    git_history_free(&comparison->history);
    buffer_free(&comparison->moves);
}

static const struct move *first_move(const struct comparison *comparison)
{
    return (const struct move *)comparison->moves.data;
}

static size_t move_count(const struct comparison *comparison)
{
    return comparison->moves.length / sizeof(struct move);
}

static void find_moves(struct comparison *comparison)
{
    for (size_t i = 0; i < git_refs_count(&comparison->after.refs); i++) {
        const struct git_ref *ref = git_refs_at(&comparison->after.refs, i);
        struct move move = {ref->name, git_refs_value(&comparison->before, ref->name), ref->value};
        if (strcmp(move.old, move.new) != 0)
            buffer_append(&comparison->moves, &move, sizeof move);
    }
    for (size_t i = 0; i < git_refs_count(&comparison->before.refs); i++) {
        const struct git_ref *ref = git_refs_at(&comparison->before.refs, i);
        if (!git_refs_value(&comparison->after, ref->name)[0])
            buffer_append(&comparison->moves, &(struct move){ref->name, ref->value, ""}, sizeof(struct move));
    }
}

static int check_result(struct comparison *comparison, struct error *err)
{
    if (git_refs_value(&comparison->before, "HEAD")[0] &&
        comparison->before.has_reftable != comparison->after.has_reftable)
        return error_set(err, EPROTO, "they are stored in another format than the workspace's");
    for (size_t i = 0; i < move_count(comparison); i++) {
        const struct move *move = first_move(comparison) + i;
        if (git_id_length(move->new) && !comparison->has_alternates &&
            git_history_get(&comparison->history, move->new)->kind <= KIND_MISSING)
            return error_set(err, EPROTO, "'%s' names an object that is missing or damaged", move->name);
    }
    return 0;
}

static bool cuts_nothing(struct comparison *comparison, const char *id)
{
    const struct git_commit *commit = git_history_get(&comparison->history, id);
    for (size_t at = 0; at < commit->parents.length; at += GIT_ID_SIZE)
        if (git_history_get(&comparison->history, commit->parents.data + at)->kind != KIND_MISSING)
            return false;
    return commit->kind == KIND_COMMIT && !comparison->has_alternates;
}

static bool has_its_parents(struct comparison *comparison, const char *id)
{
    const struct git_commit *commit = git_history_get(&comparison->history, id);
    for (size_t at = 0; at < commit->parents.length; at += GIT_ID_SIZE)
        if (git_history_get(&comparison->history, commit->parents.data + at)->kind != KIND_COMMIT)
            return false;
    return true;
}

/* Whether each line of `list` is an id that is in `other` too, or passes `test`. */
static bool others_pass(struct comparison *comparison, const char *list, const char *other,
                        bool (*test)(struct comparison *comparison, const char *id))
{
    for (size_t length; list && *list; list += length + 1) {
        char id[GIT_ID_SIZE] = "";
        length = git_id_length(list);
        if (!length || list[length] != '\n')
            return false;
        memcpy(id, list, length);
        if (!(other && strstr(other, id)) && !test(comparison, id))
            return false;
    }
    return true;
}

/* "shallow" lists the commits whose parents git does not look for, so it has to match the objects. */
static int check_shallow(struct comparison *comparison, const struct git_files *before,
                         const struct git_files *after, struct error *err)
{
    auto_buffer struct buffer old = {0};
    auto_buffer struct buffer new = {0};
    if (!git_files_change(after, "shallow") || !git_refs_value(&comparison->before, "HEAD")[0])
        return 0;
    if (git_files_read(before, "shallow", &old) < 0 || git_files_read(after, "shallow", &new) < 0)
        return error_errno(err, "read 'shallow'");
    if (!others_pass(comparison, new.data, old.data, cuts_nothing))
        return error_set(err, EPROTO, "'shallow' would cut the workspace's history short");
    if (!others_pass(comparison, old.data, new.data, has_its_parents))
        return error_set(err, EPROTO, "'shallow' would make git look for commits that are missing");
    return 0;
}

static void exclude_all(struct git_history *history, const struct git_refs *refs)
{
    for (size_t i = 0; i < git_refs_count(&refs->refs); i++)
        git_history_add(history, git_refs_at(&refs->refs, i)->value, true);
}

/* Includes what the commit takes a name from: the old value of a ref, or an entry of a reflog. */
static void include_abandoned(struct comparison *comparison)
{
    for (size_t i = 0; i < move_count(comparison); i++) {
        const struct move *move = first_move(comparison) + i;
        /* The stash is a stack in its reflog, so a newer entry abandons nothing. */
        if (strcmp(move->name, "refs/stash") != 0 || !git_refs_have_logged(&comparison->after, move->old))
            git_history_add(&comparison->history, move->old, false);
    }
    for (size_t i = 0; i < git_refs_count(&comparison->before.logs); i++) {
        const char *id = git_refs_at(&comparison->before.logs, i)->value;
        if (id[strspn(id, "0")] && !git_refs_have_logged(&comparison->after, id))
            git_history_add(&comparison->history, id, false);
    }
}

/* Nearly always the refs that have moved reach it all, which spares reading a commit for every other ref. */
static void find_unreachable(struct comparison *comparison)
{
    struct git_history *history = &comparison->history;
    git_history_begin(history);
    include_abandoned(comparison);
    bool has_new_tip = false;
    for (size_t i = 0; i < move_count(comparison); i++) {
        const struct move *move = first_move(comparison) + i;
        has_new_tip |= git_id_length(move->new) && git_id_length(move->old);
        git_history_add(history, move->new, true);
    }
    if (has_new_tip && git_history_run(history) && git_history_count(history) == 0)
        return;
    git_history_begin(history);
    include_abandoned(comparison);
    if (git_history_count(history) > 0)
        exclude_all(history, &comparison->after);
    git_history_run(history);
}

/* Of an abandoned tag, it is the commit that counts. */
static bool leads_to_lost_commit(struct comparison *comparison, const struct git_commit *object)
{
    while (object->kind == KIND_TAG && object->parents.length > 0)
        object = git_history_get(&comparison->history, object->parents.data);
    return !(object->is_covered && object->walk == comparison->history.walk) &&
           (object->kind == KIND_COMMIT || object->kind == KIND_UNREADABLE ||
            (object->kind == KIND_MISSING && comparison->has_alternates));
}

/* The session's own tables cannot lie on a stack that has moved on, so their updates go into this one. */
static int make_table(const struct comparison *comparison, const struct names *kept, struct buffer *table)
{
    auto_git_refs struct git_refs updates = {0};
    for (size_t i = 0; i < kept->count; i++)
        if (git_refs_add(&updates, &updates.refs, KEPT_DIRECTORY, kept->sorted[i], kept->sorted[i]) < 0)
            return -1;
    for (size_t i = 0; comparison->after.is_restacked && i < move_count(comparison); i++) {
        const struct move *move = first_move(comparison) + i;
        bool is_ours = strncmp(move->name, KEPT_DIRECTORY, strlen(KEPT_DIRECTORY)) == 0;
        if (!is_ours && strncmp(move->name, "worktrees/", strlen("worktrees/")) != 0 &&
            git_refs_add(&updates, &updates.refs, "", move->name, move->new) < 0)
            return -1;
    }
    git_refs_sort(&updates.refs);
    if (updates.refs.length > 0)
        reftable_write(&comparison->after, &updates.refs, table);
    return table->failed ? -1 : 0;
}

/* A repository that has taken another's place does not know where the refs were. */
static bool logs_an_old_tip(const struct comparison *comparison)
{
    for (size_t i = 0; i < move_count(comparison); i++)
        if (git_refs_have_logged(&comparison->after, first_move(comparison)[i].old))
            return true;
    return false;
}

static int add_kept(struct comparison *comparison, struct message *answer, struct error *err)
{
    auto_names struct names kept = {0};
    bool loses_root = false;
    find_unreachable(comparison);
    for (size_t i = 0; i < git_history_count(&comparison->history); i++) {
        const struct git_commit *commit = git_history_found(&comparison->history, i);
        loses_root |= commit->kind == KIND_COMMIT && commit->parents.length == 0;
        loses_root |= commit->kind == KIND_MISSING && commit->is_parent; /* of a shallow clone */
        if (!commit->is_parent && leads_to_lost_commit(comparison, commit)) {
            buffer_append(&kept.text, commit->id, strlen(commit->id) + 1);
            kept.count++;
        }
    }
    if (kept.count > MAX_KEPT || names_sort(&kept) < 0)
        return error_set(err, E2BIG, "they abandon more than %d lines of history", MAX_KEPT);
    auto_buffer struct buffer table = {0};
    if (comparison->after.has_reftable && make_table(comparison, &kept, &table) < 0)
        return error_set(err, E2BIG, "too many of them change for one table");
    if (comparison->after.is_restacked)
        message_add_text(answer, "restacked", "");
    for (size_t i = 0; i < kept.count; i++)
        message_add_text(answer, "keep[]", kept.sorted[i]);
    if (table.length > 0) {
        message_add(answer, "table", table.data, table.length);
        message_add_number(answer, "update", comparison->after.last_update + 1);
    }
    if (loses_root && !logs_an_old_tip(comparison))
        message_add_text(answer, "loses_root", "");
    return 0;
}

/* Runs the walk. With `lines`, it also lists the first commits. */
static void add_count(struct git_history *history, const char *field, struct message *answer,
                      struct buffer *lines)
{
    size_t count = 0;
    bool is_whole = git_history_run(history);
    for (size_t i = 0; i < git_history_count(history); i++) {
        const struct git_commit *commit = git_history_found(history, i);
        char line[GIT_ID_SIZE + GIT_SUBJECT_SIZE + 1];
        if (commit->kind == KIND_COMMIT && ++count <= MAX_LISTED_COMMITS && lines)
            buffer_append(lines, line,
                          (size_t)snprintf(line, sizeof line, "%s %s\n", commit->id, commit->subject));
    }
    if (is_whole)
        message_add_number(answer, field, count);
    else
        message_add_text(answer, field, "");
}

/* A new ref gains what no ref had, and a deleted one loses what no ref will have. */
static void begin_comparing(struct git_history *history, const char *tip, const char *other,
                            const struct git_refs *others)
{
    git_history_begin(history);
    git_history_add(history, tip, false);
    if (git_id_length(other))
        git_history_add(history, other, true);
    else if (git_id_length(tip))
        exclude_all(history, others);
}

static void add_move(struct comparison *comparison, const struct move *move, bool counts,
                     struct message *answer)
{
    auto_buffer struct buffer lines = {0};
    message_add_text(answer, "name[]", move->name);
    message_add_text(answer, "old[]", move->old);
    message_add_text(answer, "new[]", move->new);
    if (counts) {
        begin_comparing(&comparison->history, move->new, move->old, &comparison->before);
        add_count(&comparison->history, "gained[]", answer, &lines);
        begin_comparing(&comparison->history, move->old, move->new, &comparison->after);
        add_count(&comparison->history, "lost[]", answer, NULL);
    } else {
        message_add_text(answer, "gained[]", "");
        message_add_text(answer, "lost[]", "");
    }
    message_add(answer, "commits[]", lines.data, lines.length);
}

int git_changes_describe(const struct scan *scan, const char *marks, const char *repository,
                         struct message *answer, struct error *err)
{
    auto_git_files struct git_files before = {0};
    auto_git_files struct git_files after = {0};
    auto_git_objects struct git_objects objects = {0};
    __attribute__((cleanup(comparison_free))) struct comparison comparison = {.history.objects = &objects};
    if (git_files_start(&before, scan, repository, NULL) < 0 ||
        git_files_start(&after, scan, repository, marks) < 0 || git_objects_start(&objects, &after) < 0)
        return error_errno(err, "read the repository '%s'", repository);
    auto_close int alternates = git_files_open(&after, "objects/info/alternates");
    comparison.has_alternates = alternates >= 0;
    struct error reason;
    if (git_refs_load(&comparison.before, &before, &after, &reason) < 0 ||
        git_refs_load(&comparison.after, &after, &after, &reason) < 0) {
        message_add_text(answer, "broken", reason.text);
        return 0;
    }
    find_moves(&comparison);
    if (comparison.moves.failed)
        return error_set(err, ENOMEM, "there is no memory for the refs of '%s'", repository);
    if (check_result(&comparison, &reason) < 0 || add_kept(&comparison, answer, &reason) < 0 ||
        check_shallow(&comparison, &before, &after, &reason) < 0) {
        message_add_text(answer, "broken", reason.text);
        return 0;
    }
    for (size_t i = 0; i < move_count(&comparison); i++)
        add_move(&comparison, first_move(&comparison) + i, i < MAX_COUNTED_REFS, answer);
    return 0;
}
