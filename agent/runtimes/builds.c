#include "agent/runtimes/builds.h"

#include "agent/runtimes/runtime_file.h"
#include "shared/files.h"
#include "shared/json.h"
#include "shared/log.h"
#include "shared/symbols/elf_file.h"

enum {
	FILES_MAX = 1 << 15,
	BUILDS_MAX = 256,
	DESCRIBED_MAX = 32,
	SEGMENTS_MAX = 16,
	SEARCHED_MAPPINGS_MAX = 1 << 14,
};

struct known_file {
	struct module_id module;
	Build *build; /* or NULL */
};

struct builds {
	file_opener *open;
	void *context;
	GHashTable *files; /* struct known_file, as a set by module */
	GPtrArray *all;    /* the builds in files, oldest first */
};

Build *build_ref(Build *build)
{
	return g_rc_box_acquire(build);
}

static void build_clear(void *data)
{
	Build *build = data;
	if (build->layouts)
		build->runtime->free_build(build->layouts);
	g_free(build->path);
	g_free(build->problem);
	g_array_unref(build->segments);
}

void build_unref(Build *build)
{
	g_rc_box_release_full(build, build_clear);
}

void build_set_problem(Build *build, const char *problem)
{
	if (g_strcmp0(problem, build->problem) == 0)
		return;
	g_free(build->problem);
	build->problem = g_strdup(problem);
	if (!problem || build->warned)
		return;
	build->warned = true;
	g_autofree char *path = g_strescape(build->path, NULL);
	g_autofree char *version = g_strescape(build->version, NULL);
	log_warning("%s%s%s in %s shows only its native frames: %s", build->runtime->name,
		    *version ? " " : "", version, path, problem);
}

bool build_find_bias(const Build *build, const struct mapping *mapping, uint64_t *bias)
{
	for (unsigned i = 0; i < build->segments->len; i++) {
		const GElf_Phdr *segment = &g_array_index(build->segments, GElf_Phdr, i);
		if (mapping->pgoff < segment->p_offset + segment->p_filesz &&
		    segment->p_offset < mapping->pgoff + (mapping->end - mapping->start)) {
			*bias = mapping->start - mapping->pgoff + segment->p_offset -
				segment->p_vaddr;
			return true;
		}
	}
	return false;
}

bool build_may_run_in(const Build *build, const struct module_id *own,
		      const struct mapping *mapping)
{
	if (!mapping_has_file(mapping))
		return build->runtime->unwinds;
	return !build->runtime->generates_all_code && module_id_equal(&mapping->module, own);
}

Builds *builds_new(file_opener *open, void *context)
{
	Builds *builds = g_new(Builds, 1);
	*builds = (Builds){ open, context,
			    g_hash_table_new_full(module_id_hash, module_id_equal, g_free, NULL),
			    g_ptr_array_new_with_free_func((GDestroyNotify)build_unref) };
	return builds;
}

void builds_free(Builds *builds)
{
	if (!builds)
		return;
	g_hash_table_unref(builds->files);
	g_ptr_array_unref(builds->all);
	g_free(builds);
}

static bool note_marker(void *context, const char *name, struct file_symbol symbol)
{
	unsigned *first = context;
	for (unsigned i = 0; i < *first && runtimes[i]; i++)
		if (*name == *runtimes[i]->marker && strcmp(name, runtimes[i]->marker) == 0)
			*first = i;
	return true;
}

static Build *inspect(const struct runtime_file *file, unsigned index)
{
	Build *build = g_rc_box_new0(Build);
	build->runtime = runtimes[index];
	build->index = index;
	build->path = g_strdup(file->path);
	build->segments = g_array_new(false, false, sizeof(GElf_Phdr));
	GElf_Phdr segment;
	for (int i = 0; build->segments->len < SEGMENTS_MAX && gelf_getphdr(file->elf, i, &segment);
	     i++)
		if (segment.p_type == PT_LOAD && segment.p_flags & PF_X)
			g_array_append_val(build->segments, segment);

	bool is_64_bit = gelf_getclass(file->elf) == ELFCLASS64;
	if (is_64_bit)
		build->layouts = build->runtime->inspect(file, build->version);
	build->version[RUNTIME_VERSION_SIZE - 1] = '\0';
	if (!build->layouts)
		build_set_problem(build, is_64_bit ? "the agent does not know this version or build"
						   : "it is a 32-bit build");
	return build;
}

static Build *read_file(int fd, const char *path)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	struct runtime_file file = { elf, fd, path };
	unsigned index = UINT_MAX;
	if (!err)
		runtime_file_visit(&file, SHT_DYNSYM, note_marker, &index);
	return index == UINT_MAX ? NULL : inspect(&file, index);
}

static Build *build_of(Builds *builds, uint32_t pid, const struct mapping *mapping)
{
	if (!mapping_has_file(mapping))
		return NULL;
	const struct known_file *known = g_hash_table_lookup(builds->files, &mapping->module);
	if (known)
		return known->build;
	g_auto(Fd) fd = builds->open(builds->context, pid, mapping, NULL);
	if (fd < 0)
		return NULL;
	struct known_file added = { mapping->module, read_file(fd, mapping->path) };
	g_hash_table_add(builds->files, g_memdup2(&added, sizeof(added)));
	if (added.build)
		g_ptr_array_add(builds->all, added.build);
	return added.build;
}

bool builds_rule_out(const Builds *builds, const struct module_id *module)
{
	const struct known_file *known = g_hash_table_lookup(builds->files, module);
	return known && !known->build;
}

/* V8 maps a piece of its file a second time, near the code that it compiles. */
static bool is_better(const Build *build, const struct mapping *mapping, const Build *best,
		      const struct mapping *code)
{
	if (!best || !build->layouts != !best->layouts)
		return !best || build->layouts;
	if (build->index != best->index)
		return build->index < best->index;
	return build == best && mapping->pgoff < code->pgoff;
}

Build *builds_find(Builds *builds, const struct process *process, const struct mapping **code)
{
	if (g_hash_table_size(builds->files) >= FILES_MAX || builds->all->len >= BUILDS_MAX) {
		g_hash_table_remove_all(builds->files);
		g_ptr_array_set_size(builds->all, 0);
	}
	Build *best = NULL;
	const struct mapping *at = NULL;
	for (unsigned i = 0; i < SEARCHED_MAPPINGS_MAX && (at = process_next_mapping(process, at));
	     i++) {
		Build *build = build_of(builds, process->pid, at);
		uint64_t bias;
		if (build && build_find_bias(build, at, &bias) &&
		    is_better(build, at, best, *code)) {
			best = build;
			*code = at;
		}
	}
	return best;
}

static void describe(json_t *list, const Build *build)
{
	json_array_append_new(list,
			      json_pack("{s:s, s:o, s:s, s:o, s:s?}", "name", build->runtime->name,
					"version", json_text(build->version), "language",
					language_name(build->runtime->language), "path",
					json_text(build->path), "problem", build->problem));
}

/* Those with a problem come first, and then the newest. */
json_t *builds_describe(const Builds *builds)
{
	json_t *list = json_array();
	for (int works = 0; works < 2; works++) {
		for (unsigned i = builds->all->len;
		     i-- > 0 && json_array_size(list) < DESCRIBED_MAX;) {
			const Build *build = builds->all->pdata[i];
			if ((build->problem == NULL) == works)
				describe(list, build);
		}
	}
	return list;
}
