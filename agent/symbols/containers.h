/*
 * The last resort for a file: the roots of other mount namespaces. A process that has ended may
 * have left its container behind. Any thread may search.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * A pid (uint32_t) in each mount namespace but the agent's. A build can miss thousands of files a
 * minute, so unless thorough, the list may be a moment old, and is empty while too many have been
 * asked for.
 */
GArray *containers_list(bool thorough);
