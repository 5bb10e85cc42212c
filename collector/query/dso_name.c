#include "collector/query/dso_name.h"

#include <glib.h>
#include <stdbool.h>

#include "shared/perf/abi.h"

#define DELETED_SUFFIX " (deleted)"

static char *kernel_module_name(const char *file)
{
	const char *suffix = g_strrstr(file, ".ko");

	if (!suffix || (suffix[strlen(".ko")] != '\0' && suffix[strlen(".ko")] != '.'))
		return g_strdup(file);
	return g_strdelimit(g_strdup_printf("[%.*s]", (int)(suffix - file), file), "-", '_');
}

char *dso_name(const char *path, bool in_kernel)
{
	const char *slash = strrchr(path, '/');
	const char *file = *path != '[' && slash && slash[1] ? slash + 1 : path;

	if (!*path)
		return g_strdup(UNKNOWN_NAME);
	if (g_str_has_prefix(path, "//anon"))
		return g_strdup("[anon]");
	if (in_kernel)
		return g_str_has_prefix(path, KERNEL_MAP_NAME) ? g_strdup(KERNEL_MAP_NAME)
							       : kernel_module_name(file);
	return g_strndup(file, strlen(file) - (g_str_has_suffix(file, DELETED_SUFFIX)
						       ? strlen(DELETED_SUFFIX)
						       : 0));
}
