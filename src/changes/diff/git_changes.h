/* What applying the marked changes would do to the refs and the history of one repository. */
#pragma once
#include "base/message.h"
#include "changes/node.h"

/* The answer has "broken" and a reason if git could not use the result. Otherwise it has:
 *
 *   name[], old[], new[]   each ref that changes, and its two values, which are empty where there is no ref
 *   gained[], lost[]       for each, how many commits; empty if they were not counted
 *   commits[]              for each, a line for each of the first that it gains: the id, a space, the subject
 *   keep[]                 ids that need a new ref if all that the workspace reaches now is to stay reachable
 *   loses_root             if a first commit depends on those
 *   table, update          for a repository with reftables, a table with those refs, and its update's number
 *   restacked              if that table goes on the workspace's list, and so has the session's updates too
 */
MUST_CHECK int git_changes_describe(const struct scan *scan, const char *marks, const char *repository,
                                    struct message *answer, struct error *err);
