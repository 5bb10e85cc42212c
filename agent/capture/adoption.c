#include "agent/capture/adoption.h"

#include "agent/capture/procfs.h"
#include "shared/log.h"

/* The records that the kernel would have written. An exec has had an EXIT, which a FORK undoes. */
static void write_history(const struct detached_task *task, bool alive, GByteArray *out)
{
	struct origin origin = { .pid = task->pid, .tid = task->pid };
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
		task_record_write(out, PERF_RECORD_EXIT, &record, &origin);
		return;
	}
	g_autofree char *name = g_strndup(task->comm, sizeof(task->comm));
	task_record_write(out, PERF_RECORD_FORK, &record, &origin);
	comm_record_write(out, &(struct comm_record){ task->pid, task->pid, at_exec, name },
			  &origin);
	if (alive)
		procfs_describe((pid_t)task->pid, out);
}

struct error *adoption_take_detached(Counters *counters, Stream *stream)
{
	TaskFilter *filter = counters->target->filter;
	const GArray *tasks = filter ? task_filter_take_detached(filter) : NULL;
	if (!tasks || tasks->len == 0)
		return NULL;

	/* The filter tells a pid's new owner from the task that it reported. */
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	for (unsigned i = 0; i < tasks->len; i++) {
		const struct detached_task *task = &g_array_index(tasks, struct detached_task, i);
		pid_t pid = (pid_t)task->pid;
		if (task->moment != DETACHED_AT_EXIT && task_filter_has(filter, pid))
			g_array_append_val(pids, pid);
	}
	g_autoptr(Error) err = counters_adopt(counters, pids);
	if (err && !counters->adoption_failed) {
		counters->adoption_failed = true;
		log_warning("following a set-user-id program: %s", err->message);
	}

	for (unsigned i = 0; i < tasks->len; i++) {
		const struct detached_task *task = &g_array_index(tasks, struct detached_task, i);
		g_autoptr(GByteArray) records = g_byte_array_new();
		write_history(task, task_filter_has(filter, (pid_t)task->pid), records);
		stream_insert(stream, records, task->time);
	}
	return drain_learn_events(counters->buffers->drain, counters->events);
}
