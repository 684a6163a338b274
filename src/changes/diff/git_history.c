#include "changes/diff/git_history.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

enum { MAX_STEPS = 500 * 1000, MAX_PARENTS = 1000, LOOKS_PER_STEP = 1000 };

static int by_id(const void *one, const void *other)
{
    return strcmp(one, other); /* a commit starts with its id */
}

static void push(struct buffer *list, struct git_commit *commit)
{
    buffer_append(list, &commit, sizeof(struct git_commit *));
    if (list->failed)
        abort();
}

static struct git_commit **entries(const struct buffer *list)
{
    return (struct git_commit **)list->data;
}

static size_t length_of(const struct buffer *list)
{
    return list->length / sizeof(struct git_commit *);
}

static const char *after(const char *line, const char *word)
{
    return strncmp(line, word, strlen(word)) == 0 ? line + strlen(word) : NULL;
}

static const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

/* Git takes only the parents that directly follow the tree. */
static void parse(struct git_commit *commit, const char *text)
{
    bool is_tag = commit->kind == KIND_TAG;
    const char *line = is_tag ? text : next_line(text);
    for (size_t count = 0; count < (is_tag ? 1 : MAX_PARENTS); count++, line = next_line(line)) {
        const char *parent = after(line, is_tag ? "object " : "parent ");
        char id[GIT_ID_SIZE] = "";
        if (!parent || !git_id_length(parent))
            break;
        buffer_append(&commit->parents, memcpy(id, parent, git_id_length(parent)), sizeof id);
    }
    for (; *line && *line != '\n'; line = next_line(line)) {
        const char *address_end = after(line, "committer ") ? memrchr(line, '>', strcspn(line, "\n")) : NULL;
        if (address_end)
            commit->time = strtoll(address_end + 1, NULL, 10);
    }
    line = next_line(line);
    snprintf(commit->subject, sizeof commit->subject, "%.*s", (int)strcspn(line, "\n"), line);
}

struct git_commit *git_history_get(struct git_history *history, const char *id)
{
    struct git_commit **known = tfind(id, &history->commits, by_id);
    if (known)
        return *known;
    struct git_commit *commit = allocate_zeroed(sizeof *commit);
    auto_buffer struct buffer content = {0};
    snprintf(commit->id, sizeof commit->id, "%s", id);
    commit->kind = git_objects_read(history->objects, commit->id, &content);
    commit->time = INT64_MAX;
    if (commit->kind == KIND_COMMIT || commit->kind == KIND_TAG)
        parse(commit, content.data);
    if (!tsearch(commit, &history->commits, by_id))
        abort();
    return commit;
}

/* The queue is a heap, with the newest commit on top. */
static void enqueue(struct git_history *history, struct git_commit *commit)
{
    push(&history->queue, commit);
    struct git_commit **heap = entries(&history->queue);
    size_t at = length_of(&history->queue) - 1;
    for (; at > 0 && heap[(at - 1) / 2]->time < commit->time; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = commit;
    commit->is_queued = true;
}

static struct git_commit *dequeue(struct git_history *history)
{
    struct git_commit **heap = entries(&history->queue);
    size_t count = length_of(&history->queue) - 1;
    struct git_commit *top = heap[0];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1]->time > heap[child]->time;
        if (heap[child]->time <= heap[count]->time)
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    history->queue.length -= sizeof(struct git_commit *);
    top->is_queued = false;
    return top;
}

/* A commit that turns out to be covered is queued again, to pass that on. */
static void reach(struct git_history *history, struct git_commit *commit, bool is_covered)
{
    if (commit->walk != history->walk) {
        commit->walk = history->walk;
        commit->is_covered = is_covered;
        commit->is_parent = false;
        history->uncovered_in_queue += !is_covered;
        if (!is_covered)
            push(&history->found, commit);
        enqueue(history, commit);
    } else if (is_covered && !commit->is_covered) {
        commit->is_covered = true;
        history->uncovered_in_queue -= commit->is_queued;
        if (!commit->is_queued)
            enqueue(history, commit);
    }
}

void git_history_begin(struct git_history *history)
{
    history->walk++;
    history->queue.length = history->found.length = history->uncovered_in_queue = 0;
}

void git_history_add(struct git_history *history, const char *tip, bool is_excluded)
{
    if (git_id_length(tip))
        reach(history, git_history_get(history, tip), is_excluded);
}

static void drop_covered(struct git_history *history)
{
    struct git_commit **found = entries(&history->found);
    size_t kept = 0;
    for (size_t i = 0; i < length_of(&history->found); i++)
        if (!found[i]->is_covered)
            found[kept++] = found[i];
    history->found.length = kept * sizeof(struct git_commit *);
}

/* With only covered commits queued, one that is no older than a found one may still reach that. */
static bool may_cover_more(struct git_history *history)
{
    struct git_commit **found = entries(&history->found);
    int64_t newest = entries(&history->queue)[0]->time;
    for (size_t i = length_of(&history->found), looks = 1; i-- > 0; looks++) {
        if (!found[i]->is_covered && found[i]->time <= newest)
            return true;
        history->steps += looks % LOOKS_PER_STEP == 0;
    }
    return false;
}

bool git_history_run(struct git_history *history)
{
    while (history->queue.length > 0 && history->steps < MAX_STEPS &&
           (history->uncovered_in_queue > 0 || may_cover_more(history))) {
        struct git_commit *commit = dequeue(history);
        history->uncovered_in_queue -= !commit->is_covered;
        for (size_t at = 0; at < commit->parents.length; at += GIT_ID_SIZE, history->steps++) {
            struct git_commit *parent = git_history_get(history, commit->parents.data + at);
            reach(history, parent, commit->is_covered);
            parent->is_parent |= !commit->is_covered;
        }
    }
    drop_covered(history);
    return history->steps < MAX_STEPS;
}

size_t git_history_count(const struct git_history *history)
{
    return length_of(&history->found);
}

struct git_commit *git_history_found(const struct git_history *history, size_t index)
{
    return entries(&history->found)[index];
}

static void commit_free(void *commit)
{
    buffer_free(&((struct git_commit *)commit)->parents);
    free(commit);
}

void git_history_free(struct git_history *history)
{
    tdestroy(history->commits, commit_free);
    buffer_free(&history->queue);
    buffer_free(&history->found);
}
