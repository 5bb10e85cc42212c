#include "collector/export/perf_data/cache_path.h"

#include <stdbool.h>
#include <string.h>

/* Short enough for any file system, with the cache's own path before it. */
enum {
	NAME_SIZE_MAX = 200,
	DIRECTORY_SIZE_MAX = 800
};

static void append_name(GString *directory, const char *name, GHashTable *ids)
{
	/* Covers ".", ".." and ".build-id", where the links are. */
	if (name[0] == '.' || g_hash_table_contains(ids, name))
		g_string_append_c(directory, '_');
	for (size_t i = 0; name[i] && i < NAME_SIZE_MAX; i++) {
		bool harmless = !g_ascii_iscntrl(name[i]) && name[i] != '\\';

		g_string_append_c(directory, harmless ? name[i] : '_');
	}
	g_string_append_c(directory, '/');
}

char *cache_path_make(const char *path, const char *id, GHashTable *ids)
{
	g_autofree char *valid = g_utf8_make_valid(path, -1);
	g_auto(GStrv) names = g_strsplit(valid, "/", -1);
	GString *directory = g_string_new(NULL);

	for (char **name = names; *name && directory->len < DIRECTORY_SIZE_MAX; name++) {
		if (**name)
			append_name(directory, *name, ids);
	}
	g_string_append(directory, id);
	return g_string_free(directory, false);
}
