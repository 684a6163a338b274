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

/* What is pending stays, with the directories above it. So does all of a sealed one, since a missing entry
 * there would be a deletion. */
static void choose_what_stays(const struct scan *scan, const struct settlement *settlement, bool *stays)
{
    for (size_t i = scan->count; i-- > 0;) {
        stays[i] |= scan->nodes[i].is_pinned || is_pending(settlement, scan, i);
        stays[scan->nodes[i].parent] |= stays[i];
    }
    for (size_t i = 1; i < scan->count; i++)
        stays[i] |= stays[scan->nodes[i].parent] && scan->nodes[scan->nodes[i].parent].sealed;
}

/* Each tree leaves in one rename, because half of an opaque directory would read as deletions. */
static int remove_from_upper(const struct scan *scan, const struct node *node)
{
    const char *name;
    auto_close int parent = open_parent(scan->layers.upper, node->path, &name);
    if (parent < 0 || renameat(parent, name, scan->layers.top, trash) < 0)
        return -1;
    return remove_tree(scan->layers.top, trash);
}

int settle(const struct scan *scan, const struct settlement *settlement, struct error *err)
{
    auto_free bool *stays = calloc(scan->count, sizeof *stays);
    if (!stays || remove_tree(scan->layers.top, trash) < 0)
        return error_errno(err, "record the commit");
    choose_what_stays(scan, settlement, stays);
    int64_t now = file_time_next();
    auto_buffer struct buffer draft = {0};
    int result = 0;
    for (size_t i = 1; i < scan->count; i++) {
        const struct node *node = &scan->nodes[i];
        if (settlement->resets && !stays[i] && result == 0) {
            if (!node->in_upper || remove_from_upper(scan, node) == 0) {
                i = node->end - 1;
                continue;
            }
            result = error_errno(err, "remove '%s' from the upper", node->path);
        }
        struct ledger_entry entry = entry_for(scan, settlement, i, now);
        bool is_known = node->state != NODE_UNTOUCHED || node->is_recorded;
        if (is_known && (node->in_upper || node->view.mode || entry.pending))
            ledger_add(&draft, &entry);
    }
    return ledger_save(&scan->layers, &draft, settlement->is_applied ? now : scan->since, err) < 0 ? -1
                                                                                                   : result;
}
