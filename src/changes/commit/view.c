#include "changes/commit/view.h"

#include <string.h>

#include "changes/commit/discard.h"
#include "changes/commit/mounted.h"
#include "changes/inventory.h"

enum { MAX_PEEK_BYTES = 1024 * 1024 };

static const struct layers *layers;

void view_use_layers(const struct layers *own)
{
    layers = own;
}

int view_inventory(struct message *request, struct message *answer, struct error *err)
{
    (void)answer;
    return inventory_take(layers, (int64_t)message_number(request, "deadline"), STDIN_FILENO, err);
}

int view_refresh(struct message *request, struct message *answer, struct error *err)
{
    for (struct field field = {0}; message_next(request, &field);) {
        struct look look;
        if (strcmp(field.name, "path") == 0)
            message_add_number(answer, "changed[]",
                               look_within(layers->lower, field.value, &look) < 0 ? 0
                                                                                  : (uint64_t)look.changed);
    }
    auto_close int overlay = mounted_open(request, NULL, err);
    return overlay < 0 ? -1 : mounted_refresh(overlay, err);
}

static void add_content(struct message *answer, const char *name, int root, const char *path)
{
    auto_buffer struct buffer content = {0};
    if (read_start(root, path, MAX_PEEK_BYTES + 1, &content) == 0 && content.length <= MAX_PEEK_BYTES)
        message_add(answer, name, content.data, content.length);
}

int view_peek(struct message *request, struct message *answer, struct error *err)
{
    (void)err;
    struct look look;
    if (look_within(layers->upper, message_text(request, "path"), &look) < 0 || look.mode)
        message_add_text(answer, "in_upper", "");
    add_content(answer, "upper", layers->upper, message_text(request, "path"));
    add_content(answer, "workspace", layers->lower, message_text(request, "path"));
    return 0;
}

int view_discard(struct message *request, struct message *answer, struct error *err)
{
    return discard_paths(layers, request, answer, err);
}
