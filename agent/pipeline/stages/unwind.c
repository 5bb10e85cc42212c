/*
 * This stage unwinds the user stack that the kernel copied into a sample, and appends the frames to
 * the sample's callchain. No later stage sees the copy or the registers.
 */
#include "agent/pipeline/stage.h"
#include "agent/unwind/unwinder.h"

enum {
	OTHER_FIELDS_MAX = 4 << 10 /* of a sample, beside its copy of the stack */
};

typedef struct unwind {
	struct stage stage;
	const EventTable *source;
	Machine *machine;
	Unwinder *unwinder;
	bool imported;
} Unwind;

/* The kernel shortens a copy so that the record fits into 64 KiB, and ends it at a fault. */
static enum cut_cause cause_of_full_copy(const struct perf_event_attr *attr, size_t copied)
{
	size_t largest = RECORD_MAX_SIZE - OTHER_FIELDS_MAX;
	if (copied < MIN(attr->sample_stack_user, largest))
		return CUT_COPY_FAULT;
	return copied < largest ? CUT_COPY_FULL : CUT_LARGEST_COPY_FULL;
}

static struct error *unwind_take(struct stage *stage, const struct item *item)
{
	Unwind *unwind = (Unwind *)stage;
	if (item->kind != ITEM_SAMPLE)
		return stage_pass(stage, item);

	/* Only the source's attr says which registers the sample holds. */
	const struct perf_event_attr *attr =
		&event_table_at(unwind->source, item->sample->event->index)->attr;
	if (!attr_copies_stacks(attr) || !item->sample->user_regs.size) /* the kernel walked it */
		return stage_pass(stage, item);

	struct sample sample = *item->sample;
	unwinder_unwind(unwind->unwinder, machine_find_process(unwind->machine, sample.pid),
			attr->sample_regs_user, !unwind->imported && !attr->exclude_callchain_user,
			&sample);
	if (cut_cause_of_code(misc_cut_code(item->sample->misc)) == CUT_NOT_WALKED)
		sample.misc = item->sample->misc;
	else if (cut_cause_of_code(misc_cut_code(sample.misc)) == CUT_COPY_FULL)
		sample.misc = misc_with_cut(sample.misc,
					    cause_of_full_copy(attr, sample.user_stack.size));
	sample.user_regs = sample.user_stack = (struct span){ 0 };
	return stage_pass_sample(stage, &sample);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): other stages lower the time. */
static struct error *unwind_advance(struct stage *stage, uint64_t *time)
{
	unwinder_close_idle_files(((Unwind *)stage)->unwinder, *time);
	return NULL;
}

static void unwind_free(struct stage *stage)
{
	unwinder_free(((Unwind *)stage)->unwinder);
	g_free(stage);
}

struct stage *unwind_new(const struct stage_setup *setup)
{
	const struct pipeline_options *options = setup->options;
	if (!options->hooks.open || !event_table_any(options->events, attr_copies_stacks))
		return NULL;

	Unwind *unwind = g_new(Unwind, 1);
	*unwind = (Unwind){
		.stage = { .take = unwind_take, .advance = unwind_advance, .free = unwind_free },
		.source = options->events,
		.machine = setup->machine,
		.imported = options->stream->imported,
		.unwinder = unwinder_new(
			architecture_named(options->stream->arch),
			(struct code_opener){ options->hooks.open, options->hooks.context }),
	};
	return &unwind->stage;
}
