#include "agent/record/setuid.h"

#include "agent/host/procfs.h"
#include "shared/log.h"

/*
 * Writes the records that the kernel would have written. At the exec the kernel wrote an EXIT,
 * which the FORK undoes.
 */
static void synthesize_missed_records(const struct detached_task *task, bool alive, GByteArray *out)
{
	struct sample_id sample_id = { .pid = task->pid, .tid = task->pid };
	bool at_exec = task->moment == DETACHED_AT_EXEC;
	struct task_record record = {
		.misc = at_exec ? PERF_RECORD_MISC_FORK_EXEC : 0,
		.pid = task->pid,
		.tid = task->pid,
		.parent_pid = task->parent_pid,
		.parent_tid = task->parent_pid,
		.time = task->time,
	};
	if (task->moment == DETACHED_AT_EXIT) {
		task_record_write(out, PERF_RECORD_EXIT, &record, &sample_id);
		return;
	}
	g_autofree char *name = g_strndup(task->comm, sizeof(task->comm));
	task_record_write(out, PERF_RECORD_FORK, &record, &sample_id);
	comm_record_write(out, &(struct comm_record){ task->pid, task->pid, at_exec, name },
			  &sample_id);
	if (alive)
		procfs_synthesize((pid_t)task->pid, out);
}

struct error *setuid_reattach(Counters *counters, Stream *stream)
{
	TaskFilter *filter = counters->target->filter;
	const GArray *tasks = filter ? task_filter_take_detached(filter) : NULL;
	if (!tasks || tasks->len == 0)
		return NULL;

	/*
	 * The pid may have been reused, so the filter is asked whether it is still in the target.
	 */
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	for (unsigned i = 0; i < tasks->len; i++) {
		const struct detached_task *task = &g_array_index(tasks, struct detached_task, i);
		pid_t pid = (pid_t)task->pid;
		if (task->moment != DETACHED_AT_EXIT && task_filter_has(filter, pid))
			g_array_append_val(pids, pid);
	}
	g_autoptr(Error) err = counters_reattach(counters, pids);
	if (err && !counters->reattach_failed) {
		counters->reattach_failed = true;
		log_warning("following a set-user-id program: %s", err->message);
	}

	for (unsigned i = 0; i < tasks->len; i++) {
		const struct detached_task *task = &g_array_index(tasks, struct detached_task, i);
		g_autoptr(GByteArray) records = g_byte_array_new();
		synthesize_missed_records(task, task_filter_has(filter, (pid_t)task->pid), records);
		stream_insert(stream, records, task->time);
	}
	return drain_learn_events(counters->buffers->drain, counters->events);
}
