#include "agent/capture/kernel_view.h"

#include "agent/allowance.h"

#define BPF_THROUGH_TAG "[bpf_prog_0123456789abcdef"

enum {
	/* A description reads every module's notes and every program. */
	DESCRIPTION_COST = 5000,
	DESCRIPTIONS_AT_ONCE = 16,
	COST_PER_SECOND = 1000,
};

struct kernel_view {
	Modules *modules;
	Machine *machine;
	bool has_image;
	bool complete; /* the last description holds, and left nothing blank */
	struct allowance describing;
};

KernelView *kernel_view_new(Modules *modules, Machine *machine)
{
	KernelView *view = g_new(KernelView, 1);
	*view = (KernelView){ modules, machine,
			      .describing =
				      allowance_of((int64_t)DESCRIPTIONS_AT_ONCE * DESCRIPTION_COST,
						   COST_PER_SECOND) };
	return view;
}

void kernel_view_free(KernelView *view)
{
	g_free(view);
}

/* A KSYMBOL record has a program's whole name, and the list of programs only its start. */
static bool is_same_code(const struct mapping *known, const struct mmap_record *mmap)
{
	if (known->module.kind == MODULE_BPF && mmap->module.kind == MODULE_BPF)
		return strncmp(known->path, mmap->path, strlen(BPF_THROUGH_TAG)) == 0;
	return module_id_equal(&known->module, &mmap->module);
}

/* Whether it lies where other code was, so that the samples since the last look may be either's. */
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

static struct error *describe(KernelView *view, GByteArray *out)
{
	static const struct origin nobody = { PERF_NO_ID, PERF_NO_ID, PERF_NO_ID };
	g_autoptr(GByteArray) present = g_byte_array_new();
	modules_describe_kernel(view->modules, present);
	view->complete = true;
	for (struct cursor cursor = cursor_over(span_of_array(present)); cursor_left(&cursor);) {
		struct record record;
		struct mmap_record mmap;
		TRY(record_next(&cursor, &record));
		TRY(mmap_record_parse(&record, &mmap));
		/* It never moves. Where its bounds are unknown, it would cover all other code
		 * again. */
		bool is_image = g_str_has_prefix(mmap.path, KERNEL_MAP_NAME);
		if (is_image && view->has_image)
			continue;
		view->has_image |= is_image;
		if (replaces_code(machine_kernel(view->machine), &mmap)) {
			mmap.module = (struct module_id){ 0 };
			mmap.path = "[unknown]";
			view->complete = false;
		}
		mmap_record_write(out, &mmap, &nobody);
	}
	return NULL;
}

struct error *kernel_view_look(KernelView *view, bool thorough, uint64_t now, GByteArray *out)
{
	allowance_refill(&view->describing, now);
	if (view->complete && ((!thorough && view->describing.left <= 0) ||
			       !modules_kernel_changed(view->modules, thorough)))
		return NULL;
	view->describing.left = MAX(view->describing.left - DESCRIPTION_COST, -DESCRIPTION_COST);
	return describe(view, out);
}
