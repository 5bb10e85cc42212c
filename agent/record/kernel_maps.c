#include "agent/record/kernel_maps.h"

#include "shared/token_bucket.h"

#define BPF_THROUGH_TAG "[bpf_prog_0123456789abcdef"

enum {
	/* Synthesizing the records reads every module's ELF notes and every BPF program. */
	SYNTHESIS_COST = 5000,
	SYNTHESES_AT_ONCE = 16,
	COST_PER_SECOND = 1000,
};

struct kernel_maps {
	Modules *modules;
	Machine *machine;
	bool has_image;
	bool complete; /* the last records are still valid, and left nothing blank */
	struct token_bucket rate_limit;
};

KernelMaps *kernel_maps_new(Modules *modules, Machine *machine)
{
	KernelMaps *maps = g_new(KernelMaps, 1);
	*maps = (KernelMaps){ modules, machine,
			      .rate_limit =
				      token_bucket_full((int64_t)SYNTHESES_AT_ONCE * SYNTHESIS_COST,
							COST_PER_SECOND) };
	return maps;
}

void kernel_maps_free(KernelMaps *maps)
{
	g_free(maps);
}

/* A KSYMBOL record has a program's whole name, and the list of programs only its start. */
static bool is_same_code(const struct mapping *known, const struct mmap_record *mmap)
{
	if (known->module.kind == MODULE_BPF && mmap->module.kind == MODULE_BPF)
		return strncmp(known->path, mmap->path, strlen(BPF_THROUGH_TAG)) == 0;
	return module_id_equal(&known->module, &mmap->module);
}

/* Whether mmap lies where other code was, so that the latest samples may belong to either. */
static bool replaces_code(const struct process *kernel, const struct mmap_record *mmap)
{
	const struct mapping *first = process_find_mapping(kernel, mmap->start);
	if (first && first->start == mmap->start && is_same_code(first, mmap))
		return false;
	for (const struct mapping *known = NULL; (known = process_next_mapping(kernel, known));) {
		if (known->module.size && known->start < mmap->start + mmap->size &&
		    mmap->start < known->end)
			return true;
	}
	return false;
}

static struct error *synthesize(KernelMaps *maps, GByteArray *out)
{
	static const struct sample_id nobody = { PERF_NO_ID, PERF_NO_ID, PERF_NO_ID };
	g_autoptr(GByteArray) present = g_byte_array_new();
	modules_synthesize_kernel_mmaps(maps->modules, present);
	maps->complete = true;
	for (struct cursor cursor = cursor_over(span_of_array(present)); cursor_left(&cursor);) {
		struct record record;
		struct mmap_record mmap;
		TRY(record_next(&cursor, &record));
		TRY(mmap_record_parse(&record, &mmap));
		/*
		 * The image never moves. If its bounds are unknown, a second record of it would
		 * cover all other code.
		 */
		bool is_image = g_str_has_prefix(mmap.path, KERNEL_MAP_NAME);
		if (is_image && maps->has_image)
			continue;
		maps->has_image |= is_image;
		if (replaces_code(machine_kernel(maps->machine), &mmap)) {
			mmap.module = (struct module_id){ 0 };
			mmap.path = "[unknown]";
			maps->complete = false;
		}
		mmap_record_write(out, &mmap, &nobody);
	}
	return NULL;
}

struct error *kernel_maps_synthesize(KernelMaps *maps, bool thorough, uint64_t now, GByteArray *out)
{
	token_bucket_refill(&maps->rate_limit, now);
	if (maps->complete && ((!thorough && maps->rate_limit.left <= 0) ||
			       !modules_kernel_changed(maps->modules, thorough)))
		return NULL;
	maps->rate_limit.left = MAX(maps->rate_limit.left - SYNTHESIS_COST, -SYNTHESIS_COST);
	return synthesize(maps, out);
}
