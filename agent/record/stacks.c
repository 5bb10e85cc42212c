#include "agent/record/stacks.h"

#include "agent/capture/live_record.h"
#include "agent/host/host_clock.h"
#include "agent/host/procfs.h"
#include "shared/json.h"

/* What is left after this time is done while the counters run. */
#define PREPARE_NS (5 * NS_PER_SECOND)

Stacks *stacks_new(Delivery *delivery, Modules *modules)
{
	Stacks *stacks = g_new(Stacks, 1);
	*stacks = (Stacks){ modules, source_names_new(delivery) };
	return stacks;
}

void stacks_free(Stacks *stacks)
{
	if (!stacks)
		return;
	snapshots_free(stacks->snapshots);
	walker_free(stacks->walker);
	kernel_walk_free(stacks->kernel);
	source_names_free(stacks->names);
	g_free(stacks->missing);
	g_free(stacks);
}

static int open_code(void *modules, uint32_t pid, const struct mapping *mapping, int *debug_fd)
{
	return modules_open(modules, pid, mapping, debug_fd);
}

void stacks_adapt_plan(Stacks *stacks, const struct plan_options *options, const Target *target,
		       const struct kernel_support *support, GPtrArray *plan)
{
	g_clear_pointer(&stacks->missing, g_free);
	if (options->trace_offcpu && !stacks->snapshots)
		stacks->snapshots = snapshots_new();
	if (!options->automatic_stacks || !plan_stack_copy(plan))
		return;
	g_autoptr(Error) err =
		stacks->kernel ? NULL : kernel_walk_load(target, support, &stacks->kernel);
	if (err) {
		stacks->missing = g_strdup(err->message);
		return;
	}
	if (!stacks->walker)
		stacks->walker = walker_new(kernel_walk_programs(stacks->kernel),
					    (struct code_opener){ open_code, stacks->modules },
					    stacks->names);
	kernel_walk_take_events(stacks->kernel, plan);
}

void stacks_keep_only(Stacks *stacks, const GPtrArray *plan, bool has_offcpu)
{
	if (stacks->kernel)
		kernel_walk_keep_only(stacks->kernel, plan);
	if (!has_offcpu)
		g_clear_pointer(&stacks->snapshots, snapshots_free);
}

struct error *stacks_connect(Stacks *stacks, const GPtrArray *plan, Buffers *buffers)
{
	if (!plan_walks_stacks(plan) || buffers->walk_outputs)
		return NULL;
	kernel_walk_fit_buffers(stacks->kernel, buffers);
	return walk_outputs_open(kernel_walk_programs(stacks->kernel), buffers->rings,
				 &buffers->walk_outputs);
}

static void add_mapping(Stacks *stacks, Machine *machine, struct mmap_record *mmap)
{
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	mmap->synthesized = true;
	modules_identify(stacks->modules, mmap);
	mmap_record_write(bytes, mmap, &(struct sample_id){ .pid = mmap->pid, .tid = mmap->tid });
	struct record record = live_record_at(bytes->data);
	error_free(machine_apply(machine, &record));
	walker_note_mapping(stacks->walker, mmap);
}

static void add_process(Stacks *stacks, Machine *machine, pid_t pid)
{
	g_autoptr(GByteArray) records = g_byte_array_new();
	procfs_synthesize(pid, records);
	for (size_t at = 0; at < records->len;) {
		struct record record = live_record_at(records->data + at);
		at += record.bytes.size;
		struct mmap_record mmap;
		if (record.type != PERF_RECORD_MMAP2)
			continue;
		g_autoptr(Error) err = mmap_record_parse(&record, &mmap);
		if (!err)
			add_mapping(stacks, machine, &mmap);
	}
}

void stacks_prepare_processes(Stacks *stacks, const Target *target)
{
	if (!stacks->walker || target->kind == TARGET_COMMAND)
		return;
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	target_list_processes(target, pids);
	g_autoptr(Machine) machine = machine_new();
	for (unsigned i = 0; i < pids->len; i++)
		add_process(stacks, machine, g_array_index(pids, pid_t, i));
	uint64_t end = host_clock_now() + PREPARE_NS;
	do
		walker_advance(stacks->walker, machine);
	while (walker_next_advance(stacks->walker) == 0 && host_clock_now() < end);
}

static bool has_user_stacks(const struct perf_event_attr *attr)
{
	return attr->sample_type & PERF_SAMPLE_CALLCHAIN && !attr->exclude_callchain_user;
}

static const char *method_of(const EventTable *events)
{
	if (event_table_any(events, attr_walks_stacks))
		return "kernel";
	if (event_table_any(events, attr_copies_stacks))
		return "copies";
	return event_table_any(events, has_user_stacks) ? "frame_pointers" : "none";
}

json_t *stacks_describe(const Stacks *stacks, const EventTable *events)
{
	uint32_t copy_bytes = 0;
	for (unsigned i = 0; i < event_table_count(events); i++)
		copy_bytes = MAX(copy_bytes, event_table_at(events, i)->attr.sample_stack_user);
	json_t *status = json_pack("{s:s, s:o, s:s?, s:i, s:i, s:i, s:i, s:[]}", "method",
				   method_of(events), "copy_bytes", json_count(copy_bytes),
				   "missing", stacks->missing, "walked", 0, "finished_from_copy", 0,
				   "unnamed_frames", 0, "skipped_hits", 0, "runtimes");
	if (stacks->walker)
		walker_add_status(stacks->walker, status);
	return status;
}
