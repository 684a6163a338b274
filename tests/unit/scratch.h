/* A cmocka fixture: each test runs in a new directory that holds "top" and "outside/kept". If the tests were
 * started by root they run as another user, so that permissions count. Include it after cmocka.h. */
#pragma once
#include <fcntl.h>
#include <stdio.h>

#include "base/io.h"
#include "workspace/tree.h"

enum { UNPRIVILEGED_UID = 65534 };

static char scratch_path[32];
static int top;

static int set_up(void **state)
{
    (void)state;
    if (getuid() == 0)
        assert_return_code(seteuid(UNPRIVILEGED_UID), errno);
    snprintf(scratch_path, sizeof scratch_path, "/tmp/airlock-unit-XXXXXX");
    assert_non_null(mkdtemp(scratch_path));
    assert_return_code(chdir(scratch_path), errno);
    assert_return_code(create_file_beneath(AT_FDCWD, "outside/kept", 0600, "x", 1), errno);
    assert_return_code(mkdir("top", 0700), errno);
    top = open("top", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return top < 0 ? -1 : 0;
}

static int tear_down(void **state)
{
    (void)state;
    close_fd(&top);
    if (chdir(scratch_path) < 0 || tree_clear(AT_FDCWD, ".") < 0)
        return -1;
    return chdir("/") || rmdir(scratch_path) || seteuid(getuid()) ? -1 : 0;
}
