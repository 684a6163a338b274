/* airlock-diff: writes a session's changes out. It sees the workspace read-only. Requests:
 *
 *   scan    see scan.h, and a "format"; answers with about how many "bytes" that takes, and how many
 *           changes are "omitted" because they cannot cross or the format cannot say them
 *   write   with a descriptor, which gets the whole diff and is closed
 */
#include <locale.h>
#include <string.h>
#include <sys/capability.h>

#include "changes/diff/format.h"
#include "changes/scan.h"
#include "changes/worker.h"

static struct scan scan;
static const struct format *format;

/* Reading the marks needed CAP_SYS_ADMIN. The libraries that handle the session's bytes only have to read. */
static int keep_only_reading(struct error *err)
{
    cap_t reading = cap_from_text("cap_dac_override=ep");
    int result = reading && cap_set_proc(reading) == 0 ? 0 : error_errno(err, "drop capabilities");
    cap_free(reading);
    return result;
}

static int run_scan(struct message *request, struct message *answer, struct error *err)
{
    const struct format *const formats[] = {&tar_format, &patch_format, &list_format};
    if (format)
        return error_set(err, EINVAL, "a diff worker scans once");
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(formats[i]->name, message_text(request, "format")) == 0)
            format = formats[i];
    if (!format)
        return error_set(err, EINVAL, "there is no such format");
    if (scan_run(&scan, request, err) < 0 || keep_only_reading(err) < 0) {
        scan_clear(&scan);
        return -1;
    }
    int64_t bytes = 0;
    size_t omitted = 0;
    for (const struct node *node = scan.nodes; node < scan.nodes + scan.count; node++) {
        if (!node_crosses(node) || !format->expresses(node))
            omitted += node->state == NODE_CHANGE && format != &list_format;
        else if (__builtin_add_overflow(bytes, format->size(node), &bytes))
            bytes = INT64_MAX;
    }
    message_add_number(answer, "bytes", (uint64_t)bytes);
    message_add_number(answer, "omitted", omitted);
    return 0;
}

static int write_diff(struct message *request, struct message *answer, struct error *err)
{
    (void)answer;
    static char held[64 * 1024];
    if (scan.count == 0)
        return error_set(err, EINVAL, "nothing has been scanned");
    FILE *out = fdopen(message_take_fd(request, 0), "w");
    if (!out)
        return error_errno(err, "send the diff");
    setvbuf(out, held, _IOFBF, sizeof held);
    int result = format->write(&scan, out, err);
    bool has_failed = ferror(out);
    if ((fclose(out) != 0 || has_failed) && result == 0)
        return error_errno(err, "send the diff");
    return result;
}

int main(void)
{
    static const struct call calls[] = {{"scan", run_scan}, {"write", write_diff}};
    /* Before the root changes. libarchive then marks only those names as binary that are not UTF-8. */
    setlocale(LC_CTYPE, "C.UTF-8");
    return worker_serve("airlock-diff", &scan.layers, calls, COUNT_OF(calls));
}
