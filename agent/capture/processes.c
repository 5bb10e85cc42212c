#include "agent/capture/processes.h"

#include "agent/capture/procfs.h"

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
	/* Processes that are no strangers, though the pipeline's machine may not show them yet. */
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

struct error *processes_tell(Processes *processes, struct span records, uint64_t time)
{
	for (struct cursor cursor = cursor_over(records); cursor_left(&cursor);) {
		struct record record;
		TRY(record_next(&cursor, &record));
		TRY(pipeline_describe(processes->pipeline, &record, time));
	}
	return NULL;
}

static void remember(Processes *processes, uint32_t pid)
{
	if (g_hash_table_size(processes->recent) >= RECENT_MAX)
		g_hash_table_remove_all(processes->recent);
	g_hash_table_add(processes->recent, GUINT_TO_POINTER(pid));
}

static struct error *describe(Processes *processes, pid_t pid, uint64_t time)
{
	remember(processes, pid);
	g_autoptr(GByteArray) records = g_byte_array_new();
	procfs_describe(pid, records);
	cgroups_note_process(processes->cgroups, pid);
	return processes_tell(processes, span_of_array(records), time);
}

struct error *processes_describe(Processes *processes, const GArray *pids, uint64_t time)
{
	for (unsigned i = 0; i < pids->len; i++)
		TRY(describe(processes, g_array_index(pids, pid_t, i), time));
	return NULL;
}

static bool is_stranger(const Processes *processes, uint32_t pid)
{
	return pid != 0 && pid != PERF_NO_ID &&
	       !machine_find_process(pipeline_machine(processes->pipeline), pid) &&
	       !g_hash_table_contains(processes->recent, GUINT_TO_POINTER(pid));
}

bool processes_know(const Processes *processes, uint32_t pid)
{
	return pid != 0 && pid != PERF_NO_ID && !is_stranger(processes, pid);
}

struct error *processes_meet(Processes *processes, const struct record *record,
			     const struct origin *origin)
{
	if (!processes->has_procfs)
		return NULL;
	if (record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC) {
		remember(processes, origin->pid);
		/* On the whole host, the kernel tells of every new cgroup itself. */
		if (processes->target->kind != TARGET_HOST)
			cgroups_note_process(processes->cgroups, (pid_t)origin->pid);
	} else if (record->type == PERF_RECORD_FORK) {
		struct task_record fork;
		TRY(task_record_parse(record, &fork));
		if (fork.pid != fork.parent_pid)
			remember(processes, fork.pid);
	}

	if (G_LIKELY(origin->pid == processes->last_pid))
		return NULL;
	processes->last_pid = origin->pid;
	return is_stranger(processes, origin->pid)
		       ? describe(processes, (pid_t)origin->pid, origin->time)
		       : NULL;
}
