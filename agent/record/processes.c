#include "agent/record/processes.h"

#include "agent/host/procfs.h"

enum {
	/* Far fewer than there are pids, so a pid has left this set before it is used again. */
	RECENT_MAX = 4096,
};

struct processes {
	const Target *target;
	Cgroups *cgroups;
	Pipeline *pipeline;
	bool has_procfs;
	uint32_t last_pid;
	/* Known processes that the pipeline's machine may not show yet. */
	GHashTable *recent;
};

Processes *processes_new(const Target *target, Cgroups *cgroups, Pipeline *pipeline)
{
	Processes *processes = g_new0(Processes, 1);
	*processes = (Processes){
		.target = target,
		.cgroups = cgroups,
		.pipeline = pipeline,
		.has_procfs = procfs_is_own(),
		.recent = g_hash_table_new(NULL, NULL),
	};
	return processes;
}

void processes_free(Processes *processes)
{
	if (!processes)
		return;
	g_hash_table_unref(processes->recent);
	g_free(processes);
}

void processes_list(const Processes *processes, GArray *pids)
{
	if (!processes->has_procfs)
		return;
	target_list_processes(processes->target, pids);
	if (!target_kind_is_tasks(processes->target->kind))
		return;

	g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
	for (unsigned i = 0; i < pids->len; i++)
		g_hash_table_add(listed, GINT_TO_POINTER(g_array_index(pids, pid_t, i)));
	g_autoptr(GPtrArray) threads = machine_threads(pipeline_machine(processes->pipeline));
	for (unsigned i = 0; i < threads->len; i++) {
		const struct thread *thread = threads->pdata[i];
		pid_t pid = (pid_t)thread->process->pid;
		if (!thread->exited && pid > 0 && g_hash_table_add(listed, GINT_TO_POINTER(pid)))
			g_array_append_val(pids, pid);
	}
}

struct error *processes_push_synthesized(Processes *processes, struct span records, uint64_t time)
{
	for (struct cursor cursor = cursor_over(records); cursor_left(&cursor);) {
		struct record record;
		TRY(record_next(&cursor, &record));
		TRY(pipeline_push_synthesized(processes->pipeline, &record, time));
	}
	return NULL;
}

static void remember(Processes *processes, uint32_t pid)
{
	if (g_hash_table_size(processes->recent) >= RECENT_MAX)
		g_hash_table_remove_all(processes->recent);
	g_hash_table_add(processes->recent, GUINT_TO_POINTER(pid));
}

static struct error *synthesize(Processes *processes, pid_t pid, uint64_t time)
{
	remember(processes, pid);
	g_autoptr(GByteArray) records = g_byte_array_new();
	procfs_synthesize(pid, records);
	cgroups_cache_process(processes->cgroups, pid);
	return processes_push_synthesized(processes, span_of_array(records), time);
}

struct error *processes_synthesize(Processes *processes, const GArray *pids, uint64_t time)
{
	for (unsigned i = 0; i < pids->len; i++)
		TRY(synthesize(processes, g_array_index(pids, pid_t, i), time));
	return NULL;
}

static void write_mappings(const struct process *process, GByteArray *out)
{
	const struct sample_id sample_id = { .pid = process->pid, .tid = process->pid };

	for (const struct mapping *mapping = NULL;
	     (mapping = process_next_mapping(process, mapping));) {
		const struct mmap_record mmap = mapping_record(mapping, process->pid);

		/* The stages jit_frames and source_frames make these anew. */
		if (mapping->module.kind != MODULE_JIT)
			mmap_record_write(out, &mmap, &sample_id);
	}
}

static struct error *inherit_thread(Processes *processes, const struct thread *thread,
				    uint64_t time)
{
	const Machine *machine = pipeline_machine(processes->pipeline);
	const struct sample_id sample_id = { .pid = thread->process->pid, .tid = thread->tid };
	const struct process *known = machine_find_process(machine, sample_id.pid);
	g_autoptr(GByteArray) records = g_byte_array_new();

	if (thread->named && !machine_find_thread(machine, thread->tid))
		comm_record_write(records,
				  &(struct comm_record){ .pid = sample_id.pid,
							 .tid = sample_id.tid,
							 .comm = thread->comm },
				  &sample_id);
	/* /proc still names a zombie, but shows no mappings. */
	if (!known || !process_next_mapping(known, NULL))
		write_mappings(thread->process, records);
	return processes_push_synthesized(processes, span_of_array(records), time);
}

struct error *processes_inherit(Processes *processes, const Processes *previous, uint64_t time)
{
	g_autoptr(GPtrArray) threads = machine_threads(pipeline_machine(previous->pipeline));

	for (unsigned i = 0; i < threads->len; i++) {
		const struct thread *thread = threads->pdata[i];

		if (!thread->exited && !thread->process->superseded &&
		    (pid_t)thread->process->pid > 0)
			TRY(inherit_thread(processes, thread, time));
	}
	return NULL;
}

static bool is_unknown(const Processes *processes, uint32_t pid)
{
	return pid != 0 && pid != PERF_NO_ID &&
	       !machine_find_process(pipeline_machine(processes->pipeline), pid) &&
	       !g_hash_table_contains(processes->recent, GUINT_TO_POINTER(pid));
}

bool processes_contain(const Processes *processes, uint32_t pid)
{
	return pid != 0 && pid != PERF_NO_ID && !is_unknown(processes, pid);
}

struct error *processes_learn(Processes *processes, uint32_t pid, uint64_t time)
{
	return processes->has_procfs && is_unknown(processes, pid)
		       ? synthesize(processes, (pid_t)pid, time)
		       : NULL;
}

struct error *processes_observe(Processes *processes, const struct record *record,
				const struct sample_id *sample_id)
{
	if (!processes->has_procfs)
		return NULL;
	if (record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC) {
		remember(processes, sample_id->pid);
		/* On the whole host, the kernel tells of every new cgroup itself. */
		if (processes->target->kind != TARGET_HOST)
			cgroups_cache_process(processes->cgroups, (pid_t)sample_id->pid);
	} else if (record->type == PERF_RECORD_FORK) {
		struct task_record fork;
		TRY(task_record_parse(record, &fork));
		if (fork.pid != fork.parent_pid)
			remember(processes, fork.pid);
	}

	if (G_LIKELY(sample_id->pid == processes->last_pid))
		return NULL;
	processes->last_pid = sample_id->pid;
	return processes_learn(processes, sample_id->pid, sample_id->time);
}
