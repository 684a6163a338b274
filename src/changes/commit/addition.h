/* A file of the host's own making, outside any journal: a ref that keeps a git commit reachable. */
#pragma once
#include "base/message.h"

/* Writes the request's "content" to its "path" in the workspace, with the directories that lead there. All
 * take the owner and the permissions of the directory above. The file appears whole, and is on disk when
 * this returns. */
MUST_CHECK int addition_write(int workspace, const struct message *request, struct error *err);
