#include "agent/symbols/split_files.h"

#include "agent/symbols/debug_extract.h"
#include "agent/symbols/debug_file.h"
#include "shared/files.h"
#include "shared/symbols/split_dwarf.h"

enum {
	/* On most hosts every .dwo file is missing. */
	MISSES_IN_A_ROW_MAX = 1024,
};

struct search {
	const struct binary_lookup *lookup;
	const struct binary *binary;
	const char *path; /* the binary's */
	const struct skeleton *skeletons;
	size_t count, matches; /* of those skeletons, and of their units in the last file tried */
};

static bool has_units(void *context, int fd)
{
	struct search *search = context;
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);

	search->matches = !err && debug_file_holds_only_dwarf(elf)
				  ? split_file_count_matches(elf, search->skeletons, search->count)
				  : 0;
	return search->matches;
}

static int find_package(struct search *search)
{
	g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);

	g_ptr_array_add(paths, g_strconcat(search->path, ".dwp", NULL));
	g_ptr_array_add(paths, g_strconcat(DEBUG_DIRECTORY, search->path, ".dwp", NULL));
	return debug_file_search(search->lookup, search->binary, paths,
				 &(struct file_test){ has_units, search });
}

static int find_dwo(struct search search, const struct skeleton *skeleton)
{
	g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *beside = g_path_get_dirname(search.path);
	g_autofree char *built_in = g_canonicalize_filename(skeleton->directory, beside);
	g_autofree char *file_name = g_path_get_basename(skeleton->name);

	g_ptr_array_add(paths, g_canonicalize_filename(skeleton->name, built_in));
	g_ptr_array_add(paths, g_canonicalize_filename(skeleton->name, beside));
	g_ptr_array_add(paths, g_canonicalize_filename(file_name, beside));
	search.skeletons = skeleton;
	search.count = 1;
	return debug_file_search(search.lookup, search.binary, paths,
				 &(struct file_test){ has_units, &search });
}

static struct error *append_dwo_files(const struct search *search, int out)
{
	unsigned misses = 0;

	for (size_t i = 0; i < search->count && misses < MISSES_IN_A_ROW_MAX; i++) {
		g_auto(Fd) fd = find_dwo(*search, &search->skeletons[i]);

		misses = fd < 0 ? misses + 1 : 0;
		if (fd >= 0)
			TRY(debug_extract_append_split_file(out, fd));
	}
	return NULL;
}

struct error *split_files_append(const struct binary_lookup *lookup, const struct binary *binary,
				 int dwarf_fd, int out)
{
	g_autoptr(Elf) elf = NULL;

	TRY(elf_file_open(dwarf_fd, &elf));

	g_autoptr(GArray) skeletons = skeletons_list(elf);
	if (!skeletons->len || lookup->path[0] != '/')
		return NULL;

	g_autofree char *path = binary_lookup_plain_path(lookup);
	struct search search = { lookup, binary, path,
				 &g_array_index(skeletons, struct skeleton, 0), skeletons->len };
	g_auto(Fd) package = find_package(&search);
	/* A package that an earlier build has left may still have some of the units. */
	if (package >= 0)
		TRY(debug_extract_append_split_file(out, package));
	return package >= 0 && search.matches == search.count ? NULL
							      : append_dwo_files(&search, out);
}
