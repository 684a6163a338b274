#include "changes/commit/stage.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "changes/commit/steps.h"
#include "workspace/live/remove.h"

static void journal_close(struct journal *journal)
{
    close_fd(&journal->stage);
    buffer_free(&journal->steps);
}

static int check_name(const char *name, struct error *err)
{
    bool is_reserved = strncmp(name, RESERVED_PREFIX, strlen(RESERVED_PREFIX)) == 0 && !strchr(name, '/');
    return is_reserved ? 0 : error_set(err, EINVAL, "'%s' is not the name of a stage", name);
}

/* The lock makes a recovery wait for a worker that is still on its way out. */
static int open_stage(struct journal *journal, const char *name)
{
    struct look look;
    journal->stage = open_within(journal->workspace, name, O_RDONLY | O_DIRECTORY);
    if (journal->stage < 0 || look_at(journal->stage, "", &look) < 0)
        return -1;
    errno = EPERM;
    return look.uid == geteuid() ? flock(journal->stage, LOCK_EX) : -1;
}

/* The history learns of the ending once that is final, and while the stage can still tell it to a recovery.
 */
static enum ending finish(const struct layers *layers, const struct journal *journal, const char *name,
                          enum ending ending, struct error *err)
{
    if (ending == ENDING_STUCK || (journal->stage >= 0 && journal_end(journal, ending, err) < 0) ||
        history_finish(layers, ending == ENDING_APPLIED, err) < 0)
        return ENDING_STUCK;
    if (remove_tree(layers->lower, name) < 0 || fsync(layers->lower) < 0)
        return error_errno(err, "remove '%s' from the workspace", name);
    return ending;
}

static int fill_stage(struct journal *journal, const char *name, stage_filler *fill, void *data,
                      struct error *err)
{
    if (open_stage(journal, name) < 0 || fsync(journal->workspace) < 0)
        return error_errno(err, "prepare the commit");
    return fill(journal, data, err) < 0 ? -1 : journal_save(journal, err);
}

enum ending stage_run(const struct layers *layers, const char *name, stage_filler *fill, void *data,
                      struct error *err)
{
    __attribute__((cleanup(journal_close))) struct journal journal = {.workspace = layers->lower,
                                                                      .stage = -1};
    if (check_name(name, err) < 0)
        return ENDING_UNDONE;
    if (mkdirat(journal.workspace, name, 0700) < 0) {
        error_format_errno(err, "write to the workspace");
        return ENDING_UNDONE;
    }
    bool is_filled = fill_stage(&journal, name, fill, data, err) == 0;
    return finish(layers, &journal, name, is_filled ? journal_run(&journal, err) : ENDING_UNDONE, err);
}

struct commit {
    const struct scan *scan;
    const struct choice *choices;
    struct history_request *history;
};

static int fill_for_commit(struct journal *journal, void *data, struct error *err)
{
    const struct commit *commit = data;
    if (steps_prepare(journal, commit->scan, commit->choices, err) < 0)
        return -1;
    return history_begin_commit(&commit->scan->layers, journal, commit->history, err);
}

enum ending stage_commit(const struct scan *scan, const struct choice *choices, const char *name,
                         struct history_request *history, struct error *err)
{
    return stage_run(&scan->layers, name, fill_for_commit, &(struct commit){scan, choices, history}, err);
}

enum ending stage_recover(const struct layers *layers, const char *name, struct error *err)
{
    __attribute__((cleanup(journal_close))) struct journal journal = {.workspace = layers->lower,
                                                                      .stage = -1};
    auto_buffer struct buffer text = {0};
    if (check_name(name, err) < 0)
        return ENDING_STUCK;
    error_format(err, 0, "it had no unfinished steps");
    if (open_stage(&journal, name) < 0)
        return errno == ENOENT ? ENDING_UNDONE : error_errno(err, "open '%s' in the workspace", name);
    int found = records_load(&journal_format, journal.stage, &text, journal_take_step, &journal, err);
    int was_applied = found == 0 ? journal_was_applied(&journal, err) : 0;
    if (found < 0 || was_applied < 0)
        return ENDING_STUCK;
    enum ending ending = found ? journal_run(&journal, err) : was_applied ? ENDING_APPLIED : ENDING_UNDONE;
    return finish(layers, &journal, name, ending, err);
}
