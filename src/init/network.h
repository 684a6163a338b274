/* Tells whether a program that failed had tried to leave its network namespace. */
#pragma once
#include <stdint.h>

/* How many connections and name lookups the kernel has failed in this namespace, for want of a route or of
 * a listener. 0 if that cannot be read. */
uint64_t network_failures(void);
