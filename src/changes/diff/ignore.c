#include "changes/diff/ignore.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>

#include "changes/diff/git_index.h"

enum { MAX_RULES_BYTES = 1024 * 1024 };

struct rule {
    const char *pattern;
    bool is_negated;
    bool is_anchored;
    bool needs_directory;
};

/* A directory on the way down. */
struct level {
    const struct level *above; /* NULL at the top of a checkout, where other rules end */
    size_t prefix;             /* how much of a path is this directory and a slash */
    struct checkout *checkout;
    struct buffer text;
    struct buffer rules;
};

struct checkout {
    int directory;
    size_t prefix;
    bool has_read_index;
    bool is_index_readable;
    struct names tracked;
};

static void add_rule(struct level *level, char *line, size_t length)
{
    length -= length > 0 && line[length - 1] == '\r';
    while (length > 0 && line[length - 1] == ' ' && !(length > 1 && line[length - 2] == '\\'))
        length--;
    struct rule rule = {.is_negated = line[0] == '!',
                        .needs_directory = length > 0 && line[length - 1] == '/'};
    line[length - rule.needs_directory] = '\0';
    if (!line[0] || line[0] == '#')
        return;
    rule.pattern = line + rule.is_negated;
    rule.is_anchored = strchr(rule.pattern, '/');
    rule.pattern += rule.pattern[0] == '/';
    buffer_append(&level->rules, &rule, sizeof rule);
}

/* A file that cannot be read has no rules, as for git. */
static void append_rules_file(struct buffer *text, int directory, const char *path)
{
    auto_buffer struct buffer file = {0};
    if (read_start(directory, path, MAX_RULES_BYTES, &file) < 0 || file.length == 0)
        return;
    size_t mark = file.length >= 3 && memcmp(file.data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    buffer_append(text, file.data + mark, file.length - mark);
    buffer_append(text, "\n", 1);
}

static void load_rules(struct level *level, int directory)
{
    if (!level->above)
        append_rules_file(&level->text, directory, ".git/info/exclude");
    append_rules_file(&level->text, directory, ".gitignore");
    for (size_t at = 0; !level->text.failed && at < level->text.length;) {
        char *line = level->text.data + at;
        size_t length = (size_t)((char *)memchr(line, '\n', level->text.length - at) - line);
        add_rule(level, line, length);
        at += length + 1;
    }
}

static const char *after_part(const char *path)
{
    const char *end = strchrnul(path, '/');
    return *end ? end + 1 : end;
}

static bool part_matches(const char *pattern, const char *path)
{
    auto_free char *one = strndup(pattern, strcspn(pattern, "/"));
    auto_free char *name = strndup(path, strcspn(path, "/"));
    return one && name && fnmatch(one, name, 0) == 0;
}

/* Part by part. Two stars stand for any number of parts, and at the end for at least one. */
static bool path_matches(const char *pattern, const char *path)
{
    const char *retry_pattern = NULL;
    const char *retry_path = NULL;
    while (*path) {
        if (strcmp(pattern, "**") == 0)
            return true;
        if (strncmp(pattern, "**/", 3) == 0) {
            retry_pattern = pattern += 3;
            retry_path = path;
        } else if (*pattern && part_matches(pattern, path)) {
            pattern = after_part(pattern);
            path = after_part(path);
        } else if (retry_pattern) {
            pattern = retry_pattern;
            path = retry_path = after_part(retry_path);
        } else {
            return false;
        }
    }
    return !*pattern;
}

/* The last rule of the nearest file decides. */
static bool is_excluded(const struct level *level, const struct node *node, const char *name)
{
    bool is_directory = S_ISDIR(node->view.mode ? node->view.mode : node->base.mode);
    for (; level; level = level->above) {
        const struct rule *rules = (const struct rule *)level->rules.data;
        for (size_t i = level->rules.length / sizeof *rules; i-- > 0;)
            if ((is_directory || !rules[i].needs_directory) &&
                (rules[i].is_anchored ? path_matches(rules[i].pattern, node->path + level->prefix)
                                      : fnmatch(rules[i].pattern, name, 0) == 0))
                return !rules[i].is_negated;
    }
    return false;
}

/* The index is as long as the tree, so it is read only for a changed file that the workspace has. */
static bool may_be_tracked(struct checkout *checkout, const struct node *node)
{
    if (node->state != NODE_CHANGE || !node->base.mode || S_ISDIR(node->base.mode))
        return false;
    if (!checkout->has_read_index)
        checkout->is_index_readable = git_index_load(checkout->directory, &checkout->tracked) == 0;
    checkout->has_read_index = true;
    return !checkout->is_index_readable || git_index_has(&checkout->tracked, node->path + checkout->prefix);
}

static void visit_directory(const struct scan *scan, size_t index, const struct level *above, size_t *found)
{
    const struct node *nodes = scan->nodes;
    auto_close int directory = S_ISDIR(nodes[index].base.mode)
                                   ? open_within(scan->layers.lower, nodes[index].path, O_PATH | O_DIRECTORY)
                                   : -1;
    struct look git;
    bool is_top = !above || (look_at(directory, ".git", &git) == 0 && git.mode);
    size_t prefix = index ? strlen(nodes[index].path) + 1 : 0;
    struct checkout checkout = {.directory = directory, .prefix = prefix};
    struct level level = {is_top ? NULL : above, prefix, is_top ? &checkout : above->checkout, {0}, {0}};
    if (directory >= 0)
        load_rules(&level, directory);
    for (size_t i = index + 1; i < nodes[index].end; i = nodes[i].end) {
        const char *name = nodes[i].path + prefix;
        if (strcmp(name, ".git") == 0)
            continue;
        if (!is_excluded(&level, &nodes[i], name)) {
            if (nodes[i].end > i + 1)
                visit_directory(scan, i, &level, found);
            continue;
        }
        for (size_t within = i; within < nodes[i].end; within++)
            found[within] = may_be_tracked(level.checkout, &nodes[within]) ? 0 : i;
    }
    names_free(&checkout.tracked);
    buffer_free(&level.text);
    buffer_free(&level.rules);
}

size_t *ignore_find(const struct scan *scan)
{
    size_t *found = calloc(scan->count, sizeof *found);
    if (found)
        visit_directory(scan, 0, NULL, found);
    return found;
}
