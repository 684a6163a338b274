/* The steps of one commit. Everything new waits in the stage, a directory in the workspace, and everything
 * old goes there, so each step is one rename that needs no space for data and can be taken back. A step's
 * slot in the stage shows whether it has been taken, so the steps can be run again after a crash at any
 * point. */
#pragma once
#include "changes/layers.h"
#include "changes/records.h"

enum action { ACTION_REMOVE, ACTION_ADD, ACTION_REPLACE, ACTION_CHMOD, ACTION_COUNT };

/* Enough to notice that someone has replaced or written a file. */
struct identity {
    uint64_t inode;
    int64_t modified;
    int64_t size;
};

struct step {
    enum action action;
    const char *path;
    struct identity old; /* for a change of mode, `size` is the mode */
    struct identity new;
};

struct journal {
    int workspace;
    int stage;
    struct buffer steps; /* of struct step; a step's index names its slot */
};

struct slot {
    char name[24];
};

extern const struct records_format journal_format;

struct slot journal_slot(size_t index);
size_t journal_length(const struct journal *journal);
struct identity identity_of(const struct look *look);

/* Adds a record to the journal in `data`. */
record_taker journal_take_step;

/* The point of no return: from here a crash is followed by the whole commit. */
MUST_CHECK int journal_save(const struct journal *journal, struct error *err);

enum ending { ENDING_STUCK = -1, ENDING_APPLIED, ENDING_UNDONE };

/* Takes the remaining steps. If one fails it takes all of them back, and sets `err`. Unless it is stuck, the
 * outcome is then on disk and the saved journal is gone. */
MUST_CHECK enum ending journal_run(const struct journal *journal, struct error *err);
