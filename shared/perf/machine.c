#include "shared/perf/machine.h"

#include <stdio.h>

#include "shared/perf/idle.h"
#include "shared/perf/mappings.h"

enum {
	RECENT_TASKS = 256
};

struct exit {
	uint32_t tid;
	uint64_t time;
};

struct machine {
	GHashTable *threads;   /* by tid */
	GHashTable *processes; /* by pid; each lives as long as its threads */
	GHashTable *cgroups;   /* paths by id */
	GQueue exits;          /* struct exit, oldest first */
	struct process kernel;
	size_t mappings_max; /* of one process */
	uint64_t work;
	uint64_t last_number; /* of serials and versions */
	/* Some of the tables' entries, by id, which spare most samples the hashing. */
	struct thread *recent_threads[RECENT_TASKS];
	struct process *recent_processes[RECENT_TASKS];
};

Machine *machine_new(void)
{
	Machine *machine = g_new0(Machine, 1);

	machine->threads = g_hash_table_new(NULL, NULL);
	machine->processes = g_hash_table_new(NULL, NULL);
	machine->cgroups = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
	machine->mappings_max = SIZE_MAX;
	machine->kernel.pid = PERF_NO_ID;
	machine->kernel.serial = machine->kernel.version = ++machine->last_number;
	return machine;
}

struct thread *machine_find_thread(const Machine *machine, uint32_t tid)
{
	struct thread *recent = machine->recent_threads[tid % RECENT_TASKS];

	return recent && recent->tid == tid
		       ? recent
		       : g_hash_table_lookup(machine->threads, GUINT_TO_POINTER(tid));
}

struct process *machine_find_process(const Machine *machine, uint32_t pid)
{
	struct process *recent = machine->recent_processes[pid % RECENT_TASKS];

	return recent && recent->pid == pid
		       ? recent
		       : g_hash_table_lookup(machine->processes, GUINT_TO_POINTER(pid));
}

const char *machine_cgroup_path(const Machine *machine, uint64_t id)
{
	return g_hash_table_lookup(machine->cgroups, &id);
}

uint64_t machine_work(const Machine *machine)
{
	return machine->work;
}

struct process *machine_kernel(Machine *machine)
{
	return &machine->kernel;
}

GPtrArray *machine_threads(const Machine *machine)
{
	GPtrArray *threads = g_ptr_array_sized_new(g_hash_table_size(machine->threads));
	GHashTableIter iterator;
	void *thread;

	g_hash_table_iter_init(&iterator, machine->threads);
	while (g_hash_table_iter_next(&iterator, NULL, &thread))
		g_ptr_array_add(threads, thread);
	return threads;
}

/* An earlier process with this pid lives on, out of the table, until its threads are gone. */
static struct process *start_process(Machine *machine, uint32_t pid)
{
	struct process *process = g_new0(struct process, 1);
	struct process *earlier = machine_find_process(machine, pid);

	if (earlier)
		earlier->superseded = true;
	process->pid = pid;
	process->serial = process->version = ++machine->last_number;
	g_hash_table_insert(machine->processes, GUINT_TO_POINTER(pid), process);
	machine->recent_processes[pid % RECENT_TASKS] = process;
	return process;
}

void machine_forget_thread(Machine *machine, uint32_t tid)
{
	g_autofree struct thread *thread = machine_find_thread(machine, tid);

	if (!thread)
		return;
	g_hash_table_remove(machine->threads, GUINT_TO_POINTER(tid));
	machine->recent_threads[tid % RECENT_TASKS] = NULL;

	struct process *process = thread->process;
	if (--process->threads > 0)
		return;
	if (machine_find_process(machine, process->pid) == process)
		g_hash_table_remove(machine->processes, GUINT_TO_POINTER(process->pid));
	machine->recent_processes[process->pid % RECENT_TASKS] = NULL;
	mapping_tree_clear(&process->mappings);
	g_free(process);
}

void machine_set_cgroup(Machine *machine, uint64_t id, const char *path)
{
	g_hash_table_replace(machine->cgroups, g_memdup2(&id, sizeof(id)), g_strdup(path));
}

void machine_forget_cgroup(Machine *machine, uint64_t id)
{
	g_hash_table_remove(machine->cgroups, &id);
}

void machine_forget_mapping(Machine *machine, struct process *process,
			    const struct mapping *mapping)
{
	process->version = ++machine->last_number;
	machine->work += mapping_tree_remove(&process->mappings, mapping);
}

void machine_limit_mappings(Machine *machine, size_t limit)
{
	machine->mappings_max = limit;
}

void machine_free(Machine *machine)
{
	if (!machine)
		return;

	g_autoptr(GPtrArray) threads = machine_threads(machine);
	for (unsigned i = 0; i < threads->len; i++)
		machine_forget_thread(machine,
				      ((struct thread *)g_ptr_array_index(threads, i))->tid);
	mapping_tree_clear(&machine->kernel.mappings);
	g_queue_clear_full(&machine->exits, g_free);
	g_hash_table_unref(machine->threads);
	g_hash_table_unref(machine->processes);
	g_hash_table_unref(machine->cgroups);
	g_free(machine);
}

static struct thread *start_thread(Machine *machine, struct process *process, uint32_t tid)
{
	struct thread *thread = g_new0(struct thread, 1);

	/* Counted first, so that the process outlives an earlier thread with this tid. */
	process->threads++;
	machine_forget_thread(machine, tid);
	thread->tid = tid;
	thread->process = process;
	thread->named = tid == 0;
	if (tid == 0)
		g_strlcpy(thread->comm, IDLE_TASK_NAME, sizeof(thread->comm));
	else
		(void)snprintf(thread->comm, sizeof(thread->comm), ":%d", (int32_t)tid);
	g_hash_table_insert(machine->threads, GUINT_TO_POINTER(tid), thread);
	machine->recent_threads[tid % RECENT_TASKS] = thread;
	return thread;
}

struct thread *machine_thread(Machine *machine, uint32_t pid, uint32_t tid)
{
	struct thread *thread = machine_find_thread(machine, tid);

	/* A task that is being reaped has lost its pid. */
	if (thread && !thread->process->superseded &&
	    (thread->process->pid == pid || pid == PERF_NO_ID)) {
		machine->recent_threads[tid % RECENT_TASKS] = thread;
		machine->recent_processes[thread->process->pid % RECENT_TASKS] = thread->process;
		return thread;
	}
	return start_thread(machine,
			    machine_find_process(machine, pid) ?: start_process(machine, pid), tid);
}

static void name_thread(struct thread *thread, const char *comm)
{
	/* Every task outside a pid namespace has tid 0, and none may rename the idle task. */
	if (thread->tid == 0)
		return;
	g_strlcpy(thread->comm, comm, sizeof(thread->comm));
	thread->named = true;
	thread->mark = 0;
}

static void forget_long_exited(Machine *machine, uint64_t now)
{
	const struct exit *oldest;

	while ((oldest = g_queue_peek_head(&machine->exits)) && now > oldest->time &&
	       now - oldest->time > EXIT_GRACE_NS) {
		const struct thread *thread = machine_find_thread(machine, oldest->tid);
		if (thread && thread->exited && thread->exit_time == oldest->time)
			machine_forget_thread(machine, oldest->tid);
		g_free(g_queue_pop_head(&machine->exits));
	}
}

bool mmap_is_host_code(const struct mmap_record *mmap)
{
	unsigned mode = mmap->misc & PERF_RECORD_MISC_CPUMODE_MASK;

	return !(mmap->misc & PERF_RECORD_MISC_MMAP_DATA) &&
	       mode != PERF_RECORD_MISC_GUEST_KERNEL && mode != PERF_RECORD_MISC_GUEST_USER;
}

bool mmap_is_kernel(const struct mmap_record *mmap)
{
	return (mmap->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL ||
	       mmap->pid == PERF_NO_ID;
}

static struct error *apply_mmap(Machine *machine, const struct record *record)
{
	struct mmap_record mmap;

	TRY(mmap_record_parse(record, &mmap));
	if (!mmap_is_host_code(&mmap))
		return NULL;

	struct process *process = &machine->kernel;
	if (!mmap_is_kernel(&mmap))
		process = machine_thread(machine, mmap.pid, mmap.tid)->process;
	process->version = ++machine->last_number;
	machine->work += process_map(process, &mmap, machine->mappings_max);
	return NULL;
}

static struct error *apply_comm(Machine *machine, const struct record *record)
{
	struct comm_record comm;

	TRY(comm_record_parse(record, &comm));

	struct thread *thread = machine_thread(machine, comm.pid, comm.tid);
	name_thread(thread, comm.comm);
	if (comm.exec) {
		/* Another thread's exec ends the leader, and then takes its tid. */
		thread->exited = false;
		mapping_tree_clear(&thread->process->mappings);
		thread->process->confirmed_mappings = 0;
		thread->process->serial = thread->process->version = ++machine->last_number;
	}
	return NULL;
}

static void apply_fork(Machine *machine, const struct task_record *fork)
{
	const struct thread *parent_thread = machine_find_thread(machine, fork->parent_tid);
	struct process *parent = machine_find_process(machine, fork->parent_pid);
	struct process *process = machine_find_process(machine, fork->pid);
	bool named = parent_thread && parent_thread->named && parent_thread->process == parent;
	char comm[COMM_SIZE];

	/* The new thread may replace the one that it is named after. */
	g_strlcpy(comm, named ? parent_thread->comm : "", sizeof(comm));
	if (!process || (fork->pid == fork->tid && fork->pid != fork->parent_pid)) {
		process = start_process(machine, fork->pid);
		if (parent && !(fork->misc & PERF_RECORD_MISC_FORK_EXEC)) {
			process->mappings = mapping_tree_copy(&parent->mappings);
			process->confirmed_mappings = parent->confirmed_mappings;
		}
	}

	struct thread *thread = start_thread(machine, process, fork->tid);
	if (named)
		name_thread(thread, comm);
}

static void apply_exit(Machine *machine, const struct task_record *task)
{
	struct thread *thread = machine_find_thread(machine, task->tid);

	if (!thread)
		return;

	struct exit exit = { task->tid, task->time };
	thread->exited = true;
	thread->exit_time = task->time;
	g_queue_push_tail(&machine->exits, g_memdup2(&exit, sizeof(exit)));
}

static struct error *apply_task(Machine *machine, const struct record *record)
{
	struct task_record task;

	TRY(task_record_parse(record, &task));
	if (record->type == PERF_RECORD_FORK)
		apply_fork(machine, &task);
	else
		apply_exit(machine, &task);
	forget_long_exited(machine, task.time);
	return NULL;
}

static struct error *apply_cgroup(Machine *machine, const struct record *record)
{
	struct cgroup_record cgroup;

	TRY(cgroup_record_parse(record, &cgroup));
	machine_set_cgroup(machine, cgroup.id, cgroup.path);
	return NULL;
}

struct error *machine_apply(Machine *machine, const struct record *record)
{
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return apply_mmap(machine, record);
	case PERF_RECORD_COMM:
		return apply_comm(machine, record);
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return apply_task(machine, record);
	case PERF_RECORD_CGROUP:
		return apply_cgroup(machine, record);
	default:
		return NULL;
	}
}
