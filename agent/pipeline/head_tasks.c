#include "agent/pipeline/head_tasks.h"

#include <xxhash.h>

#include "agent/pipeline/item.h"

enum {
	WHOLE_NOTE_MAX_SIZE = 12 << 20, /* part of the definition of whole heads */
	NOTHING = 0,                    /* the index of the empty note */
};

#define NO_ANCHOR PERF_NO_ID

struct note {
	size_t offset, size;
	bool in_head;
	uint32_t pid, tid; /* under which the head tells its mappings */
};

/* A mapping that the head holds for a note. */
struct told {
	uint64_t note, start, end;
};

/* A thread or a process, as the chunk's reader has it. */
struct task {
	unsigned note; /* what the head must hold for it */
	bool present;
	bool irregular; /* made by a record whose effect depends on more than the note */
	bool exited;
	uint64_t exit_time;
	uint32_t anchor; /* of a process: the thread that keeps it alive for the reader */
};

struct head_tasks {
	Machine *machine;
	GByteArray *head;
	uint64_t id;
	bool whole;
	uint64_t chunk; /* counts from 1; a mark is twice this, plus 1 if it is in the head */
	GHashTable *threads, *processes; /* struct task by tid and pid */
	GArray *notes;
	GHashTable *told;   /* a set of struct told */
	GByteArray *text;   /* of the notes */
	uint64_t task_time; /* the latest in a FORK or EXIT, by which threads expire */
};

static guint told_hash(const void *told)
{
	return XXH3_64bits(told, sizeof(struct told));
}

static gboolean told_equal(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct told)) == 0;
}

HeadTasks *head_tasks_new(Machine *machine, GByteArray *head, uint64_t id, bool whole)
{
	HeadTasks *tasks = g_new0(HeadTasks, 1);
	tasks->machine = machine;
	tasks->head = head;
	tasks->id = id;
	tasks->whole = whole;
	tasks->told = g_hash_table_new_full(told_hash, told_equal, g_free, NULL);
	tasks->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	tasks->processes = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	tasks->notes = g_array_new(false, true, sizeof(struct note));
	tasks->text = g_byte_array_new();
	head_tasks_reset(tasks);
	return tasks;
}

void head_tasks_free(HeadTasks *tasks)
{
	if (!tasks)
		return;
	g_hash_table_unref(tasks->threads);
	g_hash_table_unref(tasks->processes);
	g_hash_table_unref(tasks->told);
	g_array_unref(tasks->notes);
	g_byte_array_unref(tasks->text);
	g_free(tasks);
}

void head_tasks_reset(HeadTasks *tasks)
{
	g_hash_table_remove_all(tasks->threads);
	g_hash_table_remove_all(tasks->processes);
	g_hash_table_remove_all(tasks->told);
	g_array_set_size(tasks->notes, NOTHING + 1);
	g_byte_array_set_size(tasks->text, 0);
	tasks->task_time = 0;
	tasks->chunk++;
}

size_t head_tasks_size(const HeadTasks *tasks)
{
	return tasks->text->len;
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

static void write_mapping(const HeadTasks *tasks, const struct note *note,
			  const struct mapping *mapping, GByteArray *out)
{
	struct origin origin = { .pid = note->pid, .tid = note->tid, .id = tasks->id };
	struct mmap_record mmap = mapping_record(mapping, note->pid);
	mmap.tid = note->tid;
	mmap_record_write(out, &mmap, &origin);
}

static void note_mappings(HeadTasks *tasks, const struct note *note, const struct thread *thread)
{
	const struct mapping *mapping = process_next_mapping(thread->process, NULL);
	if (tasks->whole) {
		for (; mapping && tasks->text->len - note->offset < WHOLE_NOTE_MAX_SIZE;
		     mapping = process_next_mapping(thread->process, mapping))
			write_mapping(tasks, note, mapping, tasks->text);
	} else if (mapping && !thread->named) {
		/* Without a COMM, it takes an MMAP2 to make the thread for the reader. */
		write_mapping(tasks, note, mapping, tasks->text);
	}
}

/* Notes the thread's name, and with for_process whatever makes its process. */
static unsigned take_note(HeadTasks *tasks, const struct thread *thread, bool for_process)
{
	const struct process *process = thread->process;
	struct origin origin = { .pid = process->pid, .tid = thread->tid, .id = tasks->id };
	struct note note = { .offset = tasks->text->len, .pid = process->pid, .tid = thread->tid };

	if (thread->named) {
		struct comm_record comm = { process->pid, thread->tid, false, thread->comm };
		comm_record_write(tasks->text, &comm, &origin);
	}
	if (for_process)
		note_mappings(tasks, &note, thread);
	note.size = tasks->text->len - note.offset;
	if (note.size == 0)
		return NOTHING;
	g_array_append_val(tasks->notes, note);
	return tasks->notes->len - 1;
}

/* member is one of the process's threads, or NULL if none is known. */
static struct task *touch_process(HeadTasks *tasks, uint32_t pid, const struct thread *member)
{
	struct task *task = find_task(tasks->processes, pid);
	if (task)
		return task;

	const struct process *process = machine_find_process(tasks->machine, pid);
	const struct thread *anchor = find_thread(tasks, pid);
	if (!anchor || anchor->process != process)
		anchor = member;
	struct task noted = { .present = process, .irregular = process && !anchor };
	if (anchor)
		noted.note = take_note(tasks, anchor, true);
	noted.anchor = anchor && noted.note != NOTHING ? anchor->tid : NO_ANCHOR;

	const struct task *known = anchor ? find_task(tasks->threads, anchor->tid) : NULL;
	noted.exited = known && known->exited;
	noted.exit_time = known ? known->exit_time : 0;
	if (anchor && !known)
		set_task(tasks->threads, anchor->tid,
			 (struct task){ .note = anchor->named ? noted.note : NOTHING,
					.present = true });
	return set_task(tasks->processes, pid, noted);
}

struct touched {
	struct task *thread, *process;
};

static struct touched touch(HeadTasks *tasks, struct thread *thread)
{
	struct touched touched = { .process = touch_process(tasks, thread->process->pid, thread) };
	touched.thread = find_task(tasks->threads, thread->tid);
	if (!touched.thread)
		touched.thread = set_task(tasks->threads, thread->tid,
					  (struct task){ .note = take_note(tasks, thread, false) });
	touched.thread->present = touched.process->present = true;
	thread->mark = MAX(thread->mark, mark(tasks, false));
	return touched;
}

static void put_in_head(HeadTasks *tasks, const struct task *task)
{
	struct note *note = &g_array_index(tasks->notes, struct note, task->note);
	if (task->note != NOTHING && !note->in_head)
		put_bytes(tasks->head, tasks->text->data + note->offset, note->size);
	note->in_head = true;
}

struct thread *head_tasks_find_told(const HeadTasks *tasks, uint32_t pid, uint32_t tid)
{
	struct thread *thread = find_thread(tasks, tid);
	uint64_t told = mark(tasks, true);
	bool found = thread && thread->mark == told && thread->process->mark == told &&
		     thread->process->pid == pid;
	return found ? thread : NULL;
}

struct thread *head_tasks_sample(HeadTasks *tasks, uint32_t pid, uint32_t tid)
{
	struct thread *thread = machine_thread(tasks->machine, pid, tid);
	struct touched touched = touch(tasks, thread);
	put_in_head(tasks, touched.process);
	put_in_head(tasks, touched.thread);
	/* What has exited is checked at every sample, until it expires. */
	thread->mark = mark(tasks, !touched.thread->exited);
	thread->process->mark = mark(tasks, !touched.process->exited);
	return thread;
}

void head_tasks_tell_mapping(HeadTasks *tasks, const struct process *process,
			     const struct mapping *mapping)
{
	struct told told = { find_task(tasks->processes, process->pid)->note, mapping->start,
			     mapping->end };
	if (tasks->whole || told.note == NOTHING || g_hash_table_contains(tasks->told, &told))
		return;
	g_hash_table_add(tasks->told, g_memdup2(&told, sizeof(told)));
	write_mapping(tasks, &g_array_index(tasks->notes, struct note, told.note), mapping,
		      tasks->head);
}

void head_tasks_mmap(HeadTasks *tasks, uint32_t pid, uint32_t tid)
{
	touch(tasks, machine_thread(tasks->machine, pid, tid));
}

void head_tasks_comm(HeadTasks *tasks, const struct comm_record *comm)
{
	struct touched touched = touch(tasks, machine_thread(tasks->machine, comm->pid, comm->tid));
	touched.thread->note = NOTHING;
	if (comm->exec) {
		*touched.thread = (struct task){ .present = true };
		*touched.process = (struct task){ .present = true, .anchor = comm->tid };
	}
}

/* The process of a thread that ends, or loses its tid, if the reader's process hangs on it. */
static struct task *anchored_process(const HeadTasks *tasks, const struct thread *thread)
{
	struct task *process = find_task(tasks->processes, thread->process->pid);
	if (!process || (process->anchor != thread->tid && process->anchor != NO_ANCHOR))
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
	struct task thread = { .note = parent.thread ? parent.thread->note : NOTHING,
			       .present = true,
			       .irregular = irregular };
	struct task process = { .present = true, .irregular = irregular, .anchor = fork->tid };
	if (!(fork->misc & PERF_RECORD_MISC_FORK_EXEC))
		process.note = parent.process->note;

	const struct thread *replaced = find_thread(tasks, fork->tid);
	struct task *orphaned = replaced && replaced->process->pid != fork->pid
					? anchored_process(tasks, replaced)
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

static void note_exit(struct task *task, uint64_t time)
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
		note_exit(find_task(tasks->threads, exit->tid)
				  ?: set_task(tasks->threads, exit->tid, (struct task){ 0 }),
			  exit->time);
		return;
	}
	note_exit(touch(tasks, thread).thread, exit->time);
	thread->mark = mark(tasks, false);

	struct task *process = anchored_process(tasks, thread);
	if (process)
		note_exit(process, exit->time);
}
