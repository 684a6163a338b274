#include "changes/commit/trash.h"

#include <stdio.h>
#include <string.h>

#include "changes/names.h"
#include "workspace/live/remove.h"

#define TRASH_PREFIX "trash"

struct trash_name trash_name(size_t number)
{
    struct trash_name name;
    snprintf(name.text, sizeof name.text, TRASH_PREFIX "%zu", number);
    return name;
}

int trash_empty(int top)
{
    auto_names struct names names = {0};
    if (names_add(&names, top) < 0 || names_sort(&names) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (strncmp(names.sorted[i], TRASH_PREFIX, strlen(TRASH_PREFIX)) == 0 &&
            remove_tree(top, names.sorted[i]) < 0)
            return -1;
    return 0;
}
