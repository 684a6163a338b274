#include "init/network.h"

#include <fcntl.h>
#include <string.h>

#include "base/io.h"

/* A lookup goes to a name server on the loopback, where none listens, so it counts as NoPorts. */
static bool counts_failures(const char *name)
{
    return strcmp(name, "OutNoRoutes") == 0 || strcmp(name, "AttemptFails") == 0 ||
           strcmp(name, "NoPorts") == 0;
}

uint64_t network_failures(void)
{
    auto_buffer struct buffer table = {0};
    if (read_text_file(AT_FDCWD, "/proc/net/snmp", &table) < 0)
        return 0;
    /* Each protocol has a line of names, and then a line of values. */
    uint64_t total = 0;
    for (char *rest = table.data; rest;) {
        char *names = strsep(&rest, "\n");
        char *values = strsep(&rest, "\n");
        while (names && values) {
            const char *value = strsep(&values, " ");
            if (counts_failures(strsep(&names, " ")))
                total += strtoull(value, NULL, 10);
        }
    }
    return total;
}
