#include "changes/commit/settle.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/file_time.h"
#include "workspace/live/remove.h"

static const char trash[] = "trash";

int settle_new_directories(const struct scan *scan, const struct choice *choices, struct error *err)
{
    for (size_t i = 1; i < scan->count; i++) {
        const struct node *node = &scan->nodes[i];
        if (!choices[i].is_taken || !S_ISDIR(node->view.mode) || S_ISDIR(node->base.mode) ||
            (scan->nodes[node->parent].sealed && !node->existed))
            continue;
        auto_close int directory = open_within(scan->layers.upper, node->path, O_RDONLY | O_DIRECTORY);
        if (directory < 0 || mark_opaque(directory) < 0)
            return error_errno(err, "mark '%s' in the upper", node->path);
    }
    return 0;
}

static bool is_pending(const struct settlement *settlement, const struct scan *scan, size_t index)
{
    const struct choice *choice = &settlement->choices[index];
    return scan->nodes[index].state == NODE_CHANGE &&
           !(settlement->is_applied && choice->is_taken && !choice->is_partial);
}

static struct ledger_entry entry_for(const struct scan *scan, const struct settlement *settlement,
                                     size_t index, int64_t now)
{
    const struct node *node = &scan->nodes[index];
    bool is_taken = settlement->choices[index].is_taken;
    bool is_agreed = node->state == NODE_EQUAL || (is_taken && settlement->is_applied);
    /* The commit itself moves the change time of these, which must not look like someone else's work. */
    bool may_have_moved = is_taken || S_ISDIR(node->base.mode) || node->base.links > 1;
    return (struct ledger_entry){
        .path = node->path,
        .mode = node->view.mode,
        .inode = node->view.inode,
        .changed = node->view.changed,
        .since = is_agreed || (may_have_moved && !node_has_diverged(node)) ? now : node->since,
        .pending = is_pending(settlement, scan, index),
        .existed = is_agreed ? node->view.mode != 0 : node->base.mode || node->existed,
        .sealed = node->sealed,
    };
}

static bool mark(bool *flag, bool is_wanted)
{
    bool is_new = is_wanted && !*flag;
    *flag |= is_wanted;
    return is_new;
}

/* What is pending stays, with the directories above it and its other names. So does all of a sealed
 * directory, since a missing entry there would be a deletion. */
static void choose_what_stays(const struct scan *scan, const struct settlement *settlement, bool *stays)
{
    for (size_t i = 0; i < scan->count; i++)
        stays[i] = !settlement->resets || scan->nodes[i].is_pinned || is_pending(settlement, scan, i);
    for (bool has_grown = settlement->resets; has_grown;) {
        has_grown = false;
        for (size_t i = scan->count; i-- > 1;) {
            has_grown |= mark(&stays[scan->nodes[i].parent], stays[i]);
            has_grown |= mark(&stays[scan->nodes[i].group], stays[i]);
        }
        for (size_t i = 1; i < scan->count; i++) {
            const struct node *node = &scan->nodes[i];
            has_grown |= mark(&stays[i], (stays[node->parent] && scan->nodes[node->parent].sealed) ||
                                             (node->group && stays[node->group]));
        }
    }
}

/* Each tree leaves in one rename, because half of an opaque directory would read as deletions. */
static int remove_from_upper(const struct scan *scan, const struct node *node)
{
    const char *name;
    auto_close int parent = open_parent(scan->layers.upper, node->path, &name);
    if (parent < 0 || remove_tree(scan->layers.top, trash) < 0 ||
        renameat(parent, name, scan->layers.top, trash) < 0)
        return -1;
    return remove_tree(scan->layers.top, trash);
}

static bool is_upper_file(const struct node *node)
{
    return node->in_upper && (S_ISREG(node->view.mode) || S_ISLNK(node->view.mode));
}

/* A file that stays must forget its origin, which may come into view again: overlayfs would take the two for
 * one file, and answer ESTALE. On a failure, `stays` is corrected. */
static int reset_upper(const struct scan *scan, bool *stays, struct error *err)
{
    int result = 0;
    for (size_t i = 1; i < scan->count && result == 0; i++)
        if (stays[i] && is_upper_file(&scan->nodes[i]) &&
            unmark_origin(&scan->layers, scan->nodes[i].path) < 0)
            result = error_errno(err, "reset '%s' in the upper", scan->nodes[i].path);
    for (size_t i = 1; i < scan->count; i++) {
        const struct node *node = &scan->nodes[i];
        if (stays[i] || !stays[node->parent])
            continue;
        if (result == 0 && node->in_upper && remove_from_upper(scan, node) < 0)
            result = error_errno(err, "remove '%s' from the upper", node->path);
        stays[i] = result < 0;
    }
    return result;
}

int settle(const struct scan *scan, const struct settlement *settlement, struct error *err)
{
    auto_free bool *stays = calloc(scan->count, sizeof *stays);
    if (!stays)
        return error_errno(err, "record the commit");
    choose_what_stays(scan, settlement, stays);
    int result = settlement->resets ? reset_upper(scan, stays, err) : 0;
    int64_t now = file_time_next();
    auto_buffer struct buffer draft = {0};
    for (size_t i = 1; i < scan->count; i++) {
        const struct node *node = &scan->nodes[i];
        struct ledger_entry entry = entry_for(scan, settlement, i, now);
        bool is_known = node->state != NODE_UNTOUCHED || node->is_recorded;
        if (!stays[i] || !is_known || !(node->in_upper || node->view.mode || entry.pending))
            continue;
        /* Only the reset can have moved this time, since no process is left. */
        struct look fresh;
        if (settlement->resets && is_upper_file(node) && look_at(scan->layers.upper, node->path, &fresh) == 0)
            entry.changed = fresh.changed;
        ledger_add(&draft, &entry);
    }
    int64_t since = settlement->is_applied && !settlement->is_behind ? now : scan->since;
    return ledger_save(&scan->layers, &draft, since, err) < 0 ? -1 : result;
}
