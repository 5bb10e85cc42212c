#include "agent/pipeline/head_tasks.h"

#include <xxhash.h>

#include "agent/pipeline/stage.h"

enum {
	WHOLE_SNAPSHOT_MAX_SIZE = 12 << 20, /* part of the definition of whole heads */
	NO_SNAPSHOT = 0,                    /* the index of the empty snapshot */
};

#define NO_KEEPER PERF_NO_ID

struct snapshot {
	size_t offset, size;
	bool in_head;
	uint32_t pid, tid; /* under which the head lists its mappings */
};

/* A mapping that the head holds for a snapshot. */
struct emitted {
	uint64_t snapshot, start, end;
};

/* A thread or a process, as the chunk's reader has it. */
struct task {
	unsigned snapshot; /* what the head must hold for it */
	bool present;
	bool irregular; /* made by a record whose effect depends on more than the snapshot */
	bool exited;
	uint64_t exit_time;
	uint32_t keeper; /* of a process: the thread that keeps it alive for the reader */
};

struct head_tasks {
	Machine *machine;
	GByteArray *head;
	uint64_t id;
	bool whole;
	uint64_t chunk; /* counts from 1; a mark is twice this, plus 1 if it is in the head */
	GHashTable *threads, *processes; /* struct task by tid and pid */
	GArray *snapshots;
	GHashTable *emitted;          /* a set of struct emitted */
	GByteArray *snapshot_records; /* of the snapshots */
	uint64_t task_time;           /* the latest in a FORK or EXIT, by which threads expire */
};

static guint emitted_hash(const void *emitted)
{
	return XXH3_64bits(emitted, sizeof(struct emitted));
}

static gboolean emitted_equal(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct emitted)) == 0;
}

HeadTasks *head_tasks_new(Machine *machine, GByteArray *head, uint64_t id, bool whole)
{
	HeadTasks *tasks = g_new0(HeadTasks, 1);
	tasks->machine = machine;
	tasks->head = head;
	tasks->id = id;
	tasks->whole = whole;
	tasks->emitted = g_hash_table_new_full(emitted_hash, emitted_equal, g_free, NULL);
	tasks->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	tasks->processes = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	tasks->snapshots = g_array_new(false, true, sizeof(struct snapshot));
	tasks->snapshot_records = g_byte_array_new();
	head_tasks_reset(tasks);
	return tasks;
}

void head_tasks_free(HeadTasks *tasks)
{
	if (!tasks)
		return;
	g_hash_table_unref(tasks->threads);
	g_hash_table_unref(tasks->processes);
	g_hash_table_unref(tasks->emitted);
	g_array_unref(tasks->snapshots);
	g_byte_array_unref(tasks->snapshot_records);
	g_free(tasks);
}

void head_tasks_reset(HeadTasks *tasks)
{
	g_hash_table_remove_all(tasks->threads);
	g_hash_table_remove_all(tasks->processes);
	g_hash_table_remove_all(tasks->emitted);
	g_array_set_size(tasks->snapshots, NO_SNAPSHOT + 1);
	g_byte_array_set_size(tasks->snapshot_records, 0);
	tasks->task_time = 0;
	tasks->chunk++;
}

size_t head_tasks_size(const HeadTasks *tasks)
{
	return tasks->snapshot_records->len;
}

size_t head_tasks_count(const HeadTasks *tasks)
{
	return g_hash_table_size(tasks->threads);
}

static uint64_t mark(const HeadTasks *tasks, bool in_head)
{
	return 2 * tasks->chunk + in_head;
}

static struct task *find_task(GHashTable *table, uint32_t id)
{
	return g_hash_table_lookup(table, GUINT_TO_POINTER(id));
}

static struct task *set_task(GHashTable *table, uint32_t id, struct task value)
{
	struct task *task = g_memdup2(&value, sizeof(value));
	g_hash_table_insert(table, GUINT_TO_POINTER(id), task);
	return task;
}

static struct thread *find_thread(const HeadTasks *tasks, uint32_t tid)
{
	struct thread *thread = machine_find_thread(tasks->machine, tid);
	return thread && !thread->process->superseded ? thread : NULL;
}

static bool task_differs(const HeadTasks *tasks, const struct task *task, bool present)
{
	return task &&
	       (task->present != present || task->irregular ||
		(task->exited && time_between(task->exit_time, tasks->task_time) > EXIT_GRACE_NS));
}

bool head_tasks_differ(const HeadTasks *tasks, uint32_t pid, uint32_t tid)
{
	const struct thread *thread = find_thread(tasks, tid);
	const struct task *task = find_task(tasks->threads, tid);
	if (thread && pid == PERF_NO_ID)
		pid = thread->process->pid;
	/* Every dead thread is tid -1 at its last switch, in whatever process. */
	if (task && tid != PERF_NO_ID &&
	    (task_differs(tasks, task, thread) || (thread && thread->process->pid != pid)))
		return true;
	return pid != PERF_NO_ID && task_differs(tasks, find_task(tasks->processes, pid),
						 machine_find_process(tasks->machine, pid));
}

bool head_tasks_touched(const HeadTasks *tasks, uint32_t pid, uint32_t tid)
{
	return find_task(tasks->processes, pid) || find_task(tasks->threads, tid);
}

static void write_mapping(const HeadTasks *tasks, const struct snapshot *snapshot,
			  const struct mapping *mapping, GByteArray *out)
{
	struct sample_id sample_id = { .pid = snapshot->pid,
				       .tid = snapshot->tid,
				       .id = tasks->id };
	struct mmap_record mmap = mapping_record(mapping, snapshot->pid);
	mmap.tid = snapshot->tid;
	mmap_record_write(out, &mmap, &sample_id);
}

static void snapshot_mappings(HeadTasks *tasks, const struct snapshot *snapshot,
			      const struct thread *thread)
{
	const struct mapping *mapping = process_next_mapping(thread->process, NULL);
	if (tasks->whole) {
		for (; mapping &&
		       tasks->snapshot_records->len - snapshot->offset < WHOLE_SNAPSHOT_MAX_SIZE;
		     mapping = process_next_mapping(thread->process, mapping))
			write_mapping(tasks, snapshot, mapping, tasks->snapshot_records);
	} else if (mapping && !thread->named) {
		/* Without a COMM, it takes an MMAP2 to make the thread for the reader. */
		write_mapping(tasks, snapshot, mapping, tasks->snapshot_records);
	}
}

/*
 * Takes a snapshot of the thread's name, and with for_process of the records that create its
 * process.
 */
static unsigned take_snapshot(HeadTasks *tasks, const struct thread *thread, bool for_process)
{
	const struct process *process = thread->process;
	struct sample_id sample_id = { .pid = process->pid, .tid = thread->tid, .id = tasks->id };
	struct snapshot snapshot = { .offset = tasks->snapshot_records->len,
				     .pid = process->pid,
				     .tid = thread->tid };

	if (thread->named) {
		struct comm_record comm = { process->pid, thread->tid, false, thread->comm };
		comm_record_write(tasks->snapshot_records, &comm, &sample_id);
	}
	if (for_process)
		snapshot_mappings(tasks, &snapshot, thread);
	snapshot.size = tasks->snapshot_records->len - snapshot.offset;
	if (snapshot.size == 0)
		return NO_SNAPSHOT;
	g_array_append_val(tasks->snapshots, snapshot);
	return tasks->snapshots->len - 1;
}

/* member is one of the process's threads, or NULL if none is known. */
static struct task *touch_process(HeadTasks *tasks, uint32_t pid, const struct thread *member)
{
	struct task *task = find_task(tasks->processes, pid);
	if (task)
		return task;

	const struct process *process = machine_find_process(tasks->machine, pid);
	const struct thread *keeper = find_thread(tasks, pid);
	if (!keeper || keeper->process != process)
		keeper = member;
	struct task added = { .present = process, .irregular = process && !keeper };
	if (keeper)
		added.snapshot = take_snapshot(tasks, keeper, true);
	added.keeper = keeper && added.snapshot != NO_SNAPSHOT ? keeper->tid : NO_KEEPER;

	const struct task *known = keeper ? find_task(tasks->threads, keeper->tid) : NULL;
	added.exited = known && known->exited;
	added.exit_time = known ? known->exit_time : 0;
	if (keeper && !known)
		set_task(tasks->threads, keeper->tid,
			 (struct task){ .snapshot = keeper->named ? added.snapshot : NO_SNAPSHOT,
					.present = true });
	return set_task(tasks->processes, pid, added);
}

struct touched {
	struct task *thread, *process;
};

static struct touched touch(HeadTasks *tasks, struct thread *thread)
{
	struct touched touched = { .process = touch_process(tasks, thread->process->pid, thread) };
	touched.thread = find_task(tasks->threads, thread->tid);
	if (!touched.thread)
		touched.thread =
			set_task(tasks->threads, thread->tid,
				 (struct task){ .snapshot = take_snapshot(tasks, thread, false) });
	touched.thread->present = touched.process->present = true;
	thread->mark = MAX(thread->mark, mark(tasks, false));
	return touched;
}

static void emit_snapshot(HeadTasks *tasks, const struct task *task)
{
	struct snapshot *snapshot =
		&g_array_index(tasks->snapshots, struct snapshot, task->snapshot);
	if (task->snapshot != NO_SNAPSHOT && !snapshot->in_head)
		put_bytes(tasks->head, tasks->snapshot_records->data + snapshot->offset,
			  snapshot->size);
	snapshot->in_head = true;
}

struct thread *head_tasks_find_emitted(const HeadTasks *tasks, uint32_t pid, uint32_t tid)
{
	struct thread *thread = find_thread(tasks, tid);
	uint64_t emitted = mark(tasks, true);
	bool found = thread && thread->mark == emitted && thread->process->mark == emitted &&
		     thread->process->pid == pid;
	return found ? thread : NULL;
}

struct thread *head_tasks_sample(HeadTasks *tasks, uint32_t pid, uint32_t tid)
{
	struct thread *thread = machine_thread(tasks->machine, pid, tid);
	struct touched touched = touch(tasks, thread);
	emit_snapshot(tasks, touched.process);
	emit_snapshot(tasks, touched.thread);
	/* What has exited is checked at every sample, until it expires. */
	thread->mark = mark(tasks, !touched.thread->exited);
	thread->process->mark = mark(tasks, !touched.process->exited);
	return thread;
}

void head_tasks_emit_mapping(HeadTasks *tasks, const struct process *process,
			     const struct mapping *mapping)
{
	struct emitted emitted = { find_task(tasks->processes, process->pid)->snapshot,
				   mapping->start, mapping->end };
	if (tasks->whole || emitted.snapshot == NO_SNAPSHOT ||
	    g_hash_table_contains(tasks->emitted, &emitted))
		return;
	g_hash_table_add(tasks->emitted, g_memdup2(&emitted, sizeof(emitted)));
	write_mapping(tasks, &g_array_index(tasks->snapshots, struct snapshot, emitted.snapshot),
		      mapping, tasks->head);
}

void head_tasks_mmap(HeadTasks *tasks, uint32_t pid, uint32_t tid)
{
	touch(tasks, machine_thread(tasks->machine, pid, tid));
}

void head_tasks_comm(HeadTasks *tasks, const struct comm_record *comm)
{
	struct touched touched = touch(tasks, machine_thread(tasks->machine, comm->pid, comm->tid));
	touched.thread->snapshot = NO_SNAPSHOT;
	if (comm->exec) {
		*touched.thread = (struct task){ .present = true };
		*touched.process = (struct task){ .present = true, .keeper = comm->tid };
	}
}

/*
 * For a thread that ends or loses its tid: its process, if the thread keeps that alive for the
 * reader.
 */
static struct task *process_kept_by(const HeadTasks *tasks, const struct thread *thread)
{
	struct task *process = find_task(tasks->processes, thread->process->pid);
	if (!process || (process->keeper != thread->tid && process->keeper != NO_KEEPER))
		return NULL;
	thread->process->mark = 0;
	return process;
}

/* The parent's thread and process, neither of which need exist. */
static struct touched touch_parent(HeadTasks *tasks, const struct task_record *fork)
{
	struct thread *parent = find_thread(tasks, fork->parent_tid);
	if (parent && parent->process->pid == fork->parent_pid)
		return touch(tasks, parent);
	if (parent)
		touch(tasks, parent);

	struct touched touched = { .process = touch_process(tasks, fork->parent_pid, NULL) };
	if (!parent && !find_task(tasks->threads, fork->parent_tid))
		set_task(tasks->threads, fork->parent_tid, (struct task){ 0 });
	return touched;
}

void head_tasks_fork(HeadTasks *tasks, const struct task_record *fork)
{
	struct touched parent = touch_parent(tasks, fork);
	bool new_process = fork->pid != fork->parent_pid;
	/* No kernel makes a thread in another process, or a leader in its own. */
	bool irregular = new_process != (fork->pid == fork->tid) || parent.process->irregular ||
			 fork->parent_pid == PERF_NO_ID || fork->parent_tid == PERF_NO_ID;
	struct task thread = { .snapshot = parent.thread ? parent.thread->snapshot : NO_SNAPSHOT,
			       .present = true,
			       .irregular = irregular };
	struct task process = { .present = true, .irregular = irregular, .keeper = fork->tid };
	if (!(fork->misc & PERF_RECORD_MISC_FORK_EXEC))
		process.snapshot = parent.process->snapshot;

	const struct thread *replaced = find_thread(tasks, fork->tid);
	struct task *orphaned = replaced && replaced->process->pid != fork->pid
					? process_kept_by(tasks, replaced)
					: NULL;
	if (orphaned)
		orphaned->irregular = true;

	struct process *existing = machine_find_process(tasks->machine, fork->pid);
	if (existing && irregular)
		existing->mark = 0;
	if (new_process || irregular)
		set_task(tasks->processes, fork->pid, process);
	else
		parent.process->present = true;
	set_task(tasks->threads, fork->tid, thread);
	tasks->task_time = MAX(tasks->task_time, fork->time);
}

static void mark_exited(struct task *task, uint64_t time)
{
	task->exit_time = task->exited ? MIN(task->exit_time, time) : time;
	task->exited = true;
}

void head_tasks_exit(HeadTasks *tasks, const struct task_record *exit)
{
	struct thread *thread = find_thread(tasks, exit->tid);
	tasks->task_time = MAX(tasks->task_time, exit->time);
	if (!thread) {
		/* If the tid comes up later and gets into the head, the reader heeds this EXIT. */
		mark_exited(find_task(tasks->threads, exit->tid)
				    ?: set_task(tasks->threads, exit->tid, (struct task){ 0 }),
			    exit->time);
		return;
	}
	mark_exited(touch(tasks, thread).thread, exit->time);
	thread->mark = mark(tasks, false);

	struct task *process = process_kept_by(tasks, thread);
	if (process)
		mark_exited(process, exit->time);
}
