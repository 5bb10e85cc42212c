/*
 * This stage appends the user stack that a BPF program has walked to its sample's callchain. No
 * later stage sees the sample's registers.
 */
#include "agent/pipeline/stage.h"
#include "agent/walk/walker.h"

typedef struct walked_stacks {
	struct stage stage;
	const EventTable *source;
	Machine *machine;
	Walker *walker;
} WalkedStacks;

static struct error *follow_mmap(WalkedStacks *stacks, const struct item *item)
{
	struct mmap_record mmap;
	TRY(mmap_record_parse(&item->record, &mmap));
	walker_note_mapping(stacks->walker, &mmap);
	return stage_pass(&stacks->stage, item);
}

static struct error *walked_stacks_take(struct stage *stage, const struct item *item)
{
	WalkedStacks *stacks = (WalkedStacks *)stage;
	if (item->kind != ITEM_SAMPLE)
		return item->record.type == PERF_RECORD_MMAP2 ? follow_mmap(stacks, item)
							      : stage_pass(stage, item);
	if (!attr_walks_stacks(&event_table_at(stacks->source, item->sample->event->index)->attr))
		return stage_pass(stage, item);

	struct sample sample = *item->sample;
	walker_add_stack(stacks->walker, machine_find_process(stacks->machine, sample.pid),
			 &sample);
	sample.user_regs = (struct span){ 0 };
	return stage_pass_sample(stage, &sample);
}

static void walked_stacks_free(struct stage *stage)
{
	g_free(stage);
}

struct stage *walked_stacks_new(const struct stage_setup *setup)
{
	const struct pipeline_options *options = setup->options;
	if (!options->walker)
		return NULL;

	WalkedStacks *stacks = g_new(WalkedStacks, 1);
	*stacks = (WalkedStacks){
		.stage = { .take = walked_stacks_take, .free = walked_stacks_free },
		.source = options->events,
		.machine = setup->machine,
		.walker = options->walker,
	};
	walker_start_stream(stacks->walker);
	return &stacks->stage;
}
