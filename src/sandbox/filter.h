/* Compiles system call rules to the BPF program that a sandbox loads. */
#pragma once
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

enum filter_test {
    FILTER_ALWAYS,
    FILTER_EQUALS, /* in the low 32 bits, which are all that the kernel reads of an int */
    FILTER_ABOVE,
    FILTER_HAS_BITS,
};

/* What becomes of a call that no rule matches. */
enum filter_default {
    FILTER_ALLOW,
    FILTER_TRAP, /* it is not made, and the process gets SIGSYS */
};

/* When its argument passes the test, the call fails with `error`, or is allowed if that is 0. */
struct filter_rule {
    const char *call;
    int error;
    enum filter_test test;
    unsigned argument;
    uint64_t value;
};

/* Calls numbered above `newest_call` answer ENOSYS, since nobody has judged them. A call made through another
 * architecture's ABI kills the process. */
MUST_CHECK int filter_compile(const struct filter_rule *rules, size_t count, uint32_t newest_call,
                              enum filter_default otherwise, struct buffer *program, struct error *err);
