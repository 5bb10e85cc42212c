#include "agent/runtimes/cpython/build.h"

#include "agent/runtimes/cold_part.h"
#include "shared/symbols/elf_file.h"

enum {
	LEVEL_CANDIDATE = 0xc,
	LEVEL_FINAL = 0xf,
	READ_ONLY_DATA_MAX = 16 << 20,
};

/* 3.11 added Py_Version. Before, each version exports a function that the one before it lacks. */
static uint32_t find_old_minor(const struct runtime_file *file)
{
	static const char *const added[] = {
		[7] = "PyContext_New",
		[8] = "PyConfig_InitPythonConfig",
		[9] = "PyCMethod_New",
		[10] = "PyModule_AddObjectRef",
	};
	for (uint32_t minor = G_N_ELEMENTS(added) - 1; added[minor]; minor--)
		if (runtime_file_symbol(file, added[minor]).address)
			return minor;
	return 0;
}

/* Completes "3.9" to "3.9.18" from the constant that sys.version begins with. */
static void complete_version(const struct runtime_file *file, char version[RUNTIME_VERSION_SIZE])
{
	GElf_Shdr header;
	if (!elf_section_named(file->elf, ".rodata", &header) ||
	    header.sh_size > READ_ONLY_DATA_MAX)
		return;
	g_autofree char *data = g_malloc0(header.sh_size + 1),
			*start = g_strconcat(version, ".", NULL);
	if (!runtime_file_read(file, header.sh_addr, data, header.sh_size))
		return;
	size_t known = strlen(start);
	for (const char *at = data, *end = data + header.sh_size;
	     (at = memmem(at, end - at, start, known)); at += known) {
		size_t digits = strspn(at + known, "0123456789");
		if (digits >= 1 && digits <= 2 && !at[known + digits]) {
			g_strlcpy(version, at, RUNTIME_VERSION_SIZE);
			return;
		}
	}
}

/* Gives the minor version, or 0 where layouts cannot be trusted, as in an alpha or a beta. */
static uint32_t find_version(const struct runtime_file *file, char version[RUNTIME_VERSION_SIZE])
{
	uint64_t address = runtime_file_symbol(file, "Py_Version").address;
	uint32_t hex;
	if (!address || !runtime_file_read(file, address, &hex, sizeof(hex))) {
		uint32_t minor = find_old_minor(file);
		g_snprintf(version, RUNTIME_VERSION_SIZE, "3.%u", minor ?: 6);
		complete_version(file, version);
		return minor;
	}
	uint32_t major = hex >> 24, minor = hex >> 16 & 0xff, level = hex >> 4 & 0xf;
	int size = g_snprintf(version, RUNTIME_VERSION_SIZE, "%u.%u.%u", major, minor,
			      hex >> 8 & 0xff);
	if (level != LEVEL_FINAL)
		g_snprintf(version + size, RUNTIME_VERSION_SIZE - size, "%s%x%u",
			   level == LEVEL_CANDIDATE ? "r" : "", level, hex & 0xf);
	return major == 3 && level >= LEVEL_CANDIDATE ? minor : 0;
}

static bool find_layout(const struct runtime_file *file, uint32_t minor,
			struct cpython_build *build)
{
	uint64_t words[DEBUG_OFFSETS_WORDS];
	if (minor < 13)
		return cpython_layout_of_version(minor, &build->layout);
	return runtime_file_read(file, build->runtime, words, sizeof(words)) &&
	       cpython_layout_of_debug_offsets(words, &build->layout);
}

/* Forks of CPython and builds that trace references have other objects under the same version. */
static bool has_expected_code_size(const struct runtime_file *file,
				   const struct cpython_layout *layout)
{
	uint64_t type = runtime_file_symbol(file, "PyCode_Type").address, size;
	uint64_t tp_basicsize = type + layout->type + 24;
	return type && runtime_file_read(file, tp_basicsize, &size, sizeof(size)) &&
	       size == layout->code_size;
}

struct cpython_build *cpython_build_inspect(const struct runtime_file *file,
					    char version[RUNTIME_VERSION_SIZE])
{
	struct cpython_build build = { .runtime = runtime_file_symbol(file, "_PyRuntime").address,
				       .eval = runtime_file_symbol(file, CPYTHON_EVAL_SYMBOL) };
	uint32_t minor = find_version(file, version);
	if (!build.runtime || !find_layout(file, minor, &build) ||
	    !has_expected_code_size(file, &build.layout))
		return NULL;
	if (build.layout.free_threaded)
		g_strlcat(version, "t", RUNTIME_VERSION_SIZE);
	build.eval_cold = find_cold_part(file, build.eval);
	return g_memdup2(&build, sizeof(build));
}
