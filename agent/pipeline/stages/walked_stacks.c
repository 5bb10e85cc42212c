/*
 * This stage appends the user stack that a BPF program has walked to its sample's callchain. A
 * sample that has a copy of its stack and no walk is left to the next stage.
 */
#include "agent/pipeline/stage.h"
#include "agent/walk/walker.h"

typedef struct walked_stacks {
	struct stage stage;
	const EventTable *source;
	Machine *machine;
	Walker *walker;
} WalkedStacks;

static struct error *follow_record(WalkedStacks *stacks, const struct record *record)
{
	if (record->type == PERF_RECORD_MMAP2) {
		struct mmap_record mmap;
		TRY(mmap_record_parse(record, &mmap));
		walker_note_mapping(stacks->walker, &mmap);
	} else if (record->type == PERF_RECORD_FORK) {
		struct task_record fork;
		TRY(task_record_parse(record, &fork));
		const struct process *parent =
			machine_find_process(stacks->machine, fork.parent_pid);
		if (parent && fork.pid != fork.parent_pid)
			walker_note_fork(stacks->walker, parent);
	}
	return NULL;
}

static struct error *walked_stacks_take(struct stage *stage, const struct item *item)
{
	WalkedStacks *stacks = (WalkedStacks *)stage;
	if (item->kind != ITEM_SAMPLE) {
		TRY(follow_record(stacks, &item->record));
		return stage_pass(stage, item);
	}
	const struct perf_event_attr *attr =
		&event_table_at(stacks->source, item->sample->event->index)->attr;
	if (!(attr->sample_type & PERF_SAMPLE_REGS_USER))
		return stage_pass(stage, item);

	struct sample sample = *item->sample;
	const struct process *process = machine_find_process(stacks->machine, sample.pid);
	if (attr_walks_stacks(attr))
		walker_add_stack(stacks->walker, process, attr->sample_regs_user, &sample);
	else if (!walker_try_stack(stacks->walker, process, attr->sample_regs_user, &sample))
		return stage_pass_sample(stage, &sample);
	sample.user_regs = sample.user_stack = (struct span){ 0 };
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
