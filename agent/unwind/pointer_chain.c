#include "agent/unwind/pointer_chain.h"

#include "agent/symbols/binary.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"

enum {
	KNOWN_MODULES_MAX = 8192
};

/* Whether stacks may start in a binary. */
struct known_module {
	struct module_id module;
	bool starts_threads;
};

struct pointer_chains {
	struct code_opener opener;
	GHashTable *modules; /* struct known_module, as a set by module */
};

/* The last three mappings that a chain passes through. */
struct chain_end {
	const struct mapping *outermost, *previous, *before_previous; /* NULL if there are fewer */
	size_t frames, outermost_frames;
};

PointerChains *pointer_chains_new(struct code_opener opener)
{
	PointerChains *chains = g_new(PointerChains, 1);
	chains->opener = opener;
	chains->modules = g_hash_table_new_full(module_id_hash, module_id_equal, g_free, NULL);
	return chains;
}

void pointer_chains_free(PointerChains *chains)
{
	if (!chains)
		return;
	g_hash_table_unref(chains->modules);
	g_free(chains);
}

static bool is_c_library(const struct mapping *mapping)
{
	static const char *const names[] = { "/libc.so", "/libc-2.", "/libpthread", "/ld-musl-" };
	const char *name = mapping ? strrchr(mapping->path, '/') : NULL;
	for (size_t i = 0; name && i < G_N_ELEMENTS(names); i++)
		if (strncmp(name, names[i], strlen(names[i])) == 0)
			return true;
	return false;
}

/* A static program has its C library inside, Go needs none, and the loader runs before it. */
static bool file_starts_threads(int fd)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	GElf_Shdr header;
	if (err || elf_section_named(elf, ".go.buildinfo", &header))
		return true;
	Elf_Scn *dynamic = elf_section_of_type(elf, SHT_DYNAMIC, &header);
	Elf_Data *entries =
		dynamic && header.sh_size <= UINT16_MAX ? elf_getdata(dynamic, NULL) : NULL;
	GElf_Dyn entry;
	for (int i = 0; entries && gelf_getdyn(entries, i, &entry); i++)
		if (entry.d_tag == DT_NEEDED)
			return false;
	return true;
}

/* What cannot be looked at gets the benefit of the doubt. */
static bool starts_threads(PointerChains *chains, uint32_t pid, const struct mapping *mapping)
{
	if (!mapping_has_file(mapping))
		return !mapping_is_anonymous(mapping);
	const struct known_module *known = g_hash_table_lookup(chains->modules, &mapping->module);
	if (known)
		return known->starts_threads;
	g_auto(Fd) fd = chains->opener.open(chains->opener.context, pid, mapping, NULL);
	struct known_module added = { mapping->module, fd < 0 || file_starts_threads(fd) };
	if (g_hash_table_size(chains->modules) >= KNOWN_MODULES_MAX)
		g_hash_table_remove_all(chains->modules);
	g_hash_table_add(chains->modules, g_memdup2(&added, sizeof(added)));
	return added.starts_threads;
}

static bool is_vdso(const struct mapping *mapping)
{
	return strcmp(mapping->path, VDSO_PATH) == 0;
}

/*
 * Most C libraries keep no frame pointers, so a whole chain ends in the function that calls main()
 * or a thread's own. With frame pointers it goes on to the program's _start.
 */
static bool is_whole(PointerChains *chains, uint32_t pid, const struct chain_end *end,
		     bool derailed)
{
	if (end->frames < 2)
		return false;
	if (is_c_library(end->outermost))
		return end->previous && !is_vdso(end->previous);
	if (derailed)
		return false;
	if (end->outermost_frames == 1 && end->before_previous && is_c_library(end->previous))
		return true;
	return !is_vdso(end->outermost) && starts_threads(chains, pid, end->outermost);
}

/* Returns the index of the first entry from there on that lies in no code. */
static size_t follow(const struct process *process, const struct sample *sample, size_t index,
		     struct chain_end *end)
{
	for (; index < sample_depth(sample); index++) {
		uint64_t instruction = sample_entry(sample, index) - (end->frames > 0);
		const struct mapping *mapping = end->outermost;
		if (!mapping || instruction - mapping->start >= mapping->end - mapping->start) {
			mapping = process_find_mapping(process, instruction);
			if (!mapping)
				break;
			*end = (struct chain_end){ mapping, end->outermost, end->previous,
						   end->frames };
		}
		end->frames++;
		end->outermost_frames++;
	}
	return index;
}

void pointer_chains_judge(PointerChains *chains, const struct process *process,
			  struct sample *sample)
{
	size_t depth = sample_depth(sample), first = 0;
	while (first < depth && sample_entry(sample, first++) != PERF_CONTEXT_USER)
		continue;
	if (first == depth)
		return;
	struct chain_end end = { 0 };
	size_t kept = process ? follow(process, sample, first, &end) : first;
	/* The first frame is the instruction pointer, so it is code even without a known mapping.
	 */
	if (kept == first) {
		if (++kept == depth)
			return;
		end.frames = 1;
		kept = process ? follow(process, sample, kept, &end) : kept;
	}
	sample->callchain.size = kept * sizeof(uint64_t);
	if (kept < depth)
		sample->misc &= ~MISC_STACK_CUT; /* data may have filled it up */
	if (!is_whole(chains, sample->pid, &end, kept < depth))
		sample->misc |= MISC_STACK_CUT;
}
