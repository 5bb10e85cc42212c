/*
 * This stage checks the user stacks that the kernel walked by frame pointers. In code that keeps
 * none, the kernel stops, or takes whatever the register points to for a frame, and does not say
 * so.
 */
#include "agent/pipeline/stage.h"
#include "agent/symbols/binary.h"
#include "agent/unwind/unwinder.h"
#include "shared/files.h"
#include "shared/perf/mapping_cache.h"
#include "shared/perf/stack_cut.h"
#include "shared/symbols/elf_file.h"

enum {
	KNOWN_MODULES_MAX = 8192
};

/* The flags of a cached mapping. */
enum {
	IS_CODE = 1,
	IS_C_LIBRARY = 2,
	IS_VDSO = 4,
};

/* Whether stacks may start in a binary. */
struct known_module {
	struct module_id module;
	bool starts_threads;
};

typedef struct frame_pointers {
	struct stage stage;
	Machine *machine;
	struct pipeline_hooks hooks;
	GHashTable *modules; /* struct known_module, as a set by module */
	struct mapping_cache mappings;
} FramePointers;

/* The last three mappings that a chain passes through. */
struct chain_end {
	const struct mapping *mapping;                 /* the outermost */
	unsigned outermost, previous, before_previous; /* their flags; 0 if there are fewer */
	size_t frames, outermost_frames;
};

struct checked_chain {
	size_t depth;
	uint16_t misc;
};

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

/* A file that cannot be read is assumed to start threads. */
static bool starts_threads(FramePointers *pointers, uint32_t pid, const struct mapping *mapping)
{
	if (!mapping_has_file(mapping))
		return !mapping_is_anonymous(mapping);
	const struct known_module *known = g_hash_table_lookup(pointers->modules, &mapping->module);
	if (known)
		return known->starts_threads;
	g_auto(Fd) fd = pointers->hooks.open(pointers->hooks.context, pid, mapping, NULL);
	struct known_module added = { mapping->module, fd < 0 || file_starts_threads(fd) };
	if (g_hash_table_size(pointers->modules) >= KNOWN_MODULES_MAX)
		g_hash_table_remove_all(pointers->modules);
	g_hash_table_add(pointers->modules, g_memdup2(&added, sizeof(added)));
	return added.starts_threads;
}

/* NULL if the address lies in no code. */
static const struct cached_mapping *find_code(FramePointers *pointers,
					      const struct process *process, uint64_t address)
{
	struct cached_mapping *cached = mapping_cache_entry(&pointers->mappings, process, address);
	if (G_LIKELY(cached_mapping_holds(cached, process, address)))
		return cached;
	const struct mapping *mapping = process_find_mapping(process, address);
	if (!mapping)
		return NULL;
	*cached = cached_mapping_of(process, mapping);
	cached->flags = IS_CODE | (mapping_is_c_library(mapping) ? IS_C_LIBRARY : 0) |
			(strcmp(mapping->path, VDSO_PATH) == 0 ? IS_VDSO : 0);
	return cached;
}

/*
 * Most C libraries keep no frame pointers, so a whole chain ends in the function that calls main()
 * or a thread's own. With frame pointers it goes on to the program's _start.
 */
static bool is_whole(FramePointers *pointers, uint32_t pid, const struct chain_end *end,
		     bool hit_data)
{
	if (end->frames < 2)
		return false;
	if (end->outermost & IS_C_LIBRARY)
		return end->previous && !(end->previous & IS_VDSO);
	if (hit_data)
		return false;
	if (end->outermost_frames == 1 && end->before_previous && end->previous & IS_C_LIBRARY)
		return true;
	return !(end->outermost & IS_VDSO) && starts_threads(pointers, pid, end->mapping);
}

/* Returns the index of the first entry from there on that lies in no code. */
static inline size_t follow(FramePointers *pointers, const struct process *process,
			    const struct sample *sample, size_t index, struct chain_end *end)
{
	uint64_t start = 0, size = 0;
	for (; index < sample_depth(sample); index++) {
		uint64_t instruction = sample_entry(sample, index) - (end->frames > 0);
		if (instruction - start >= size) {
			const struct cached_mapping *code =
				find_code(pointers, process, instruction);
			if (!code)
				break;
			start = code->start;
			size = code->size;
			*end = (struct chain_end){ code->mapping, code->flags, end->outermost,
						   end->previous, end->frames };
		}
		end->frames++;
		end->outermost_frames++;
	}
	return index;
}

/*
 * Ends the callchain before the first caller that is no code, since that is the process's data, and
 * marks the sample as cut if the chain does not end where a thread starts.
 */
static void check_chain(FramePointers *pointers, const struct sample *sample,
			struct checked_chain *checked)
{
	const struct process *process = machine_find_process(pointers->machine, sample->pid);
	size_t depth = sample_depth(sample), first = sample_kernel_depth(sample) + 1;
	/* Without a cause, the kernel's limit or the lack of a deferred part has cut it. */
	if (checked->misc & MISC_STACK_CUT && !(checked->misc & MISC_CUT_CAUSE_MASK))
		checked->misc = misc_with_cut(checked->misc, depth < event_max_stack(sample->event)
								     ? CUT_DEFERRED
								     : CUT_KERNEL_LIMIT);
	if (first >= depth)
		return;
	struct chain_end end = { 0 };
	size_t kept = process ? follow(pointers, process, sample, first, &end) : first;
	/* The first frame is the instruction pointer, so it is code even if it is not mapped. */
	if (kept == first) {
		if (++kept == depth)
			return;
		end.frames = 1;
		kept = process ? follow(pointers, process, sample, kept, &end) : kept;
	}
	checked->depth = kept;
	/* The dropped words may have filled the chain. */
	if (kept < depth)
		checked->misc = misc_without_cut(checked->misc);
	if (!(checked->misc & MISC_STACK_CUT) &&
	    !is_whole(pointers, sample->pid, &end, kept < depth))
		checked->misc = misc_with_cut(checked->misc, CUT_NO_FRAME_POINTER);
}

static struct error *frame_pointers_take(struct stage *stage, const struct item *item)
{
	if (item->kind != ITEM_SAMPLE)
		return stage_pass(stage, item);

	struct checked_chain chain = { sample_depth(item->sample), item->sample->misc };
	check_chain((FramePointers *)stage, item->sample, &chain);
	if (chain.depth == sample_depth(item->sample) && chain.misc == item->sample->misc)
		return stage_pass(stage, item);

	struct sample sample = *item->sample;
	sample.callchain.size = chain.depth * sizeof(uint64_t);
	sample.misc = chain.misc;
	struct item checked = { ITEM_SAMPLE, item->time, .sample = &sample };
	if (sample.callchain.size == item->sample->callchain.size)
		checked.record = item->record;
	return stage_pass(stage, &checked);
}

static void frame_pointers_free(struct stage *stage)
{
	FramePointers *pointers = (FramePointers *)stage;
	g_hash_table_unref(pointers->modules);
	g_free(pointers);
}

struct stage *frame_pointers_new(const struct stage_setup *setup)
{
	const struct pipeline_options *options = setup->options;
	if (!options->hooks.open || options->stream->imported ||
	    event_table_any(options->events, attr_copies_stacks) ||
	    event_table_any(options->events, attr_walks_stacks))
		return NULL;

	FramePointers *pointers = g_new(FramePointers, 1);
	*pointers = (FramePointers){
		.stage = { .take = frame_pointers_take, .free = frame_pointers_free },
		.machine = setup->machine,
		.hooks = options->hooks,
		.modules = g_hash_table_new_full(module_id_hash, module_id_equal, g_free, NULL),
	};
	return &pointers->stage;
}
