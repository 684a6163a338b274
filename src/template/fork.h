/* airlock-template.so, which a template interpreter loads to fork its children into sandboxes of their own.
 * It runs without privilege; spawner/nested.h says why that is enough.
 *
 * Each request is a "fork" from such a sandbox's init, with the "uid", the "directory", a "filter" to add to
 * the template's own, and the number of "namespaces" that lead its descriptors. The other descriptors become
 * 0, 1, 2 and so on. On the last of them init is answered "forked", with the "pid", or "failed". */
#pragma once

/* Serves the socket `requests`. Returns 0 in each child, once it is a child of its init with no
 * more rights than any program, and -1 in the template when the socket has closed. */
__attribute__((visibility("default"))) int template_serve(int requests);
