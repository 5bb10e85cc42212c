/* Makes a module's path in perf's build-id cache. Hosts choose the names, so none is trusted. */
#pragma once

#include <glib.h>

/*
 * The directory of a module, relative to the cache: its path, made harmless, and then its id.
 * ids holds the hex id of every module in the archive, so that no path leads through another's
 * directory. The caller frees the result.
 */
char *cache_path_make(const char *path, const char *id, GHashTable *ids);
