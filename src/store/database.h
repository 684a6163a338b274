/* A SQLite connection that runs batches of statements. Calls block, so they belong on the thread pool, one
 * batch at a time for each connection. No lock outlives its batch. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

enum cell_type { CELL_NULL, CELL_INTEGER, CELL_REAL, CELL_TEXT, CELL_BLOB };

/* In a buffer, each is followed by its `length` bytes. */
struct cell {
    enum cell_type type;
    int64_t integer;
    double real;
    size_t length;
};

void cell_append(struct buffer *cells, struct cell cell, const void *bytes);

/* Reads the cell at `*offset` and moves past it. Returns its bytes. */
const char *cell_next(const struct buffer *cells, size_t *offset, struct cell *cell);

struct statement {
    struct buffer input; /* cells: the SQL, then its parameters */
    bool must_change;    /* fail with EAGAIN if no row changes */
    size_t max_rows;     /* 0: all */

    struct buffer output; /* cells: the column names, then the rows */
    int column_count;
    size_t row_count;
    bool truncated;
    int changes;
};

struct database {
    char *path;
    /* For SQL that a sandbox wrote: it can only select, within bounds of time and size. */
    bool untrusted;
    struct sqlite3 *connection; /* opened by the first batch */
    uint64_t deadline_ns;
};

/* Stops at the first failure, and rolls back an open transaction. EBUSY means that a lock was held. */
MUST_CHECK int database_run(struct database *database, struct statement *statements, size_t count,
                            struct error *err);

void database_close(struct database *database);
