/* The changes as a JSON list. It also names those that cannot be committed. */
#include <string.h>

#include "changes/diff/format.h"
#include "json/utf8.h"

static int write_string(const char *text, FILE *out)
{
    auto_buffer struct buffer valid = {0};
    utf8_repair(text, strlen(text), &valid);
    fputc('"', out);
    for (size_t i = 0; i < valid.length; i++) {
        unsigned char byte = (unsigned char)valid.data[i];
        if (byte < ' ')
            fprintf(out, "\\u%04x", byte);
        else
            fprintf(out, byte == '"' || byte == '\\' ? "\\%c" : "%c", byte);
    }
    fputc('"', out);
    return valid.failed ? -1 : 0;
}

static int write_list(const struct scan *scan, FILE *out, struct error *err)
{
    const char *separator = "";
    fputs("{\"changes\":[", out);
    for (const struct node *node = scan->nodes; node < scan->nodes + scan->count; node++) {
        if (node->state != NODE_CHANGE)
            continue;
        fprintf(out, "%s{\"path\":", separator);
        if (write_string(node->path, out) < 0)
            return error_errno(err, "list the changes");
        fprintf(out, ",\"change\":\"%s\",\"type\":\"%s\"", node_change_name(node), node_type_name(node));
        if (node->refusal)
            fprintf(out, ",\"withheld\":\"%s\"", node->refusal);
        fputc('}', out);
        separator = ",";
    }
    fputs("]}", out);
    return 0;
}

static bool expresses(const struct node *node)
{
    return node->state == NODE_CHANGE;
}

static int64_t size(const struct node *node)
{
    return (int64_t)strlen(node->path);
}

const struct format list_format = {"json", expresses, size, write_list};
