#include "agent/probe_sites/bare_name.h"

#include "agent/probe_sites/root.h"
#include "agent/unwind/code_file.h"
#include "shared/files.h"

#ifdef __aarch64__
#define TRIPLET "aarch64-linux-gnu"
#else
#define TRIPLET "x86_64-linux-gnu"
#endif

#define PROGRAM_DIRECTORIES "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define LIBRARY_DIRECTORIES                                                                        \
	"/usr/local/lib:/usr/lib/" TRIPLET ":/lib/" TRIPLET ":/usr/lib64:/lib64:/usr/lib:/lib"

enum {
	ENTRIES_MAX = 1 << 16,
	FOUND_MAX = 8,
};

/* What may follow the name of a library: ".so", ".so.6" or "-2.31.so". */
static bool is_library_ending(const char *ending)
{
	ending += *ending == '-' && g_ascii_isdigit(ending[1]);
	ending += strspn(ending, G_CSET_DIGITS ".");
	return g_str_equal(ending, "so") || g_str_has_prefix(ending, "so.");
}

bool bare_name_matches(const char *name, const char *path)
{
	const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
	if (!g_str_has_prefix(file, name))
		return false;
	const char *ending = file + strlen(name);
	if (*ending != '.' && *ending != '-')
		return !*ending;
	return strstr(name, ".so") ? *ending == '.' && g_ascii_isdigit(ending[1])
				   : is_library_ending(ending);
}

/* libc.so is a linker script, and many a program is started by a script of its name. */
static void add_if_binary(int root, const char *directory, const char *name, GPtrArray *paths)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	g_auto(Fd) handle = root_resolve(root, path, NULL, NULL, NULL);
	g_auto(Fd) fd = root_open_regular(handle);
	const struct architecture *native = architecture_native();
	g_autoptr(Elf) elf = native ? code_file_open_elf(fd, native) : NULL;
	if (elf)
		g_ptr_array_add(paths, g_steal_pointer(&path));
}

static void add_libraries(int root, const char *directory, const char *name, GPtrArray *paths)
{
	g_auto(Fd) handle = root_resolve(root, directory, NULL, NULL, NULL);
	g_autofree char *path = descriptor_path(handle);
	g_autoptr(GDir) entries = handle >= 0 ? g_dir_open(path, 0, NULL) : NULL;
	const char *entry;
	for (unsigned i = 0; entries && i < ENTRIES_MAX && paths->len < FOUND_MAX &&
			     (entry = g_dir_read_name(entries));
	     i++)
		if (bare_name_matches(name, entry))
			add_if_binary(root, directory, entry, paths);
}

static char **list_directories(const char *variable, const char *usual)
{
	g_autofree char *all = g_strconcat(g_getenv(variable) ?: "", ":", usual, NULL);
	return g_strsplit(all, ":", -1);
}

void bare_name_search(const char *name, int root, GPtrArray *paths)
{
	unsigned before = paths->len;
	g_auto(GStrv) programs = list_directories("PATH", PROGRAM_DIRECTORIES);
	for (char **directory = programs; *directory && paths->len == before; directory++)
		if (**directory == '/')
			add_if_binary(root, *directory, name, paths);
	g_auto(GStrv) libraries = list_directories("LD_LIBRARY_PATH", LIBRARY_DIRECTORIES);
	for (char **directory = libraries; *directory && paths->len == before; directory++)
		if (**directory == '/')
			add_libraries(root, *directory, name, paths);
}
