#include "shared/perf/alias.h"

#include <xxhash.h>

/* perf looks for no ELF file behind a kernel mapping unless its path starts with a slash. */
#define IMAGE_NAME "/[kernel"

enum {
	OFFSET_ALIAS_SHIFT = 48,
	OFFSET_ALIASES = 0x3fff,
};

static const char *id_text(const struct module_id *module, char hex[MODULE_HEX_SIZE])
{
	return module->size ? module_id_hex(module, hex) : "none";
}

static bool is_bracketed(const char *path)
{
	return path[0] == '[' && g_str_has_suffix(path, "]") && !strchr(path, '/');
}

char *kernel_module_name(const char *path)
{
	const char *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path;
	const char *extension = g_strrstr(name, ".ko");

	if (name[0] == '[' || !extension)
		return g_strdup(name);
	return g_strdelimit(g_strdup_printf("[%.*s]", (int)(extension - name), name), "-", '_');
}

char *file_alias(const char *path, const struct module_id *module)
{
	char hex[MODULE_HEX_SIZE];

	return g_strdup_printf("/perfleet-%s/%s", id_text(module, hex), path);
}

char *kernel_alias(const char *path, const struct module_id *module)
{
	char hex[MODULE_HEX_SIZE];
	const char *id = id_text(module, hex);

	if (g_str_has_prefix(path, KERNEL_MAP_NAME))
		return g_strdup_printf(IMAGE_NAME "-%s]", id);
	if (is_bracketed(path))
		return g_strdup_printf("/%.*s-%s]", (int)strlen(path) - 1, path, id);

	g_autofree char *directory = file_alias(path, module);
	g_autofree char *name = kernel_module_name(path);
	return g_strdup_printf("%s/[%s-%s]", directory, g_strstrip(g_strdelimit(name, "[]", ' ')),
			       id);
}

uint64_t offset_alias(const struct module_id *module)
{
	return (XXH3_64bits(module->bytes, module->size) % OFFSET_ALIASES + 1)
	       << OFFSET_ALIAS_SHIFT;
}

static char *own_path(const struct mmap_record *mmap)
{
	char hex[MODULE_HEX_SIZE];
	g_autofree char *prefix = file_alias("", &mmap->module);
	g_autofree char *suffix = g_strdup_printf("-%s]", id_text(&mmap->module, hex));
	const char *path = mmap->path;
	bool in_kernel = mmap->pid == PERF_NO_ID && g_str_has_suffix(path, suffix);

	if (g_str_has_prefix(path, prefix)) {
		const char *own = path + strlen(prefix);
		const char *last = in_kernel ? strrchr(own, '/') : NULL;

		return last ? g_strndup(own, last - own) : g_strdup(own);
	}
	if (!in_kernel || path[0] != '/' || !is_bracketed(path + 1))
		return NULL;

	g_autofree char *name = g_strndup(path, strlen(path) - strlen(suffix));
	return g_str_equal(name, IMAGE_NAME) ? g_strdup(KERNEL_MAP_NAME "_text")
					     : g_strconcat(name + 1, "]", NULL);
}

char *mmap_record_unalias(struct mmap_record *mmap)
{
	char *path = own_path(mmap);

	if ((mmap->pgoff - offset_alias(&mmap->module)) >> OFFSET_ALIAS_SHIFT == 0)
		mmap->pgoff -= offset_alias(&mmap->module);
	if (!path)
		return NULL;
	mmap->path = path;
	if (g_str_has_prefix(path, KERNEL_MAP_NAME))
		mmap->pgoff = mmap->start;
	return path;
}
