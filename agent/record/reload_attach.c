#include "agent/record/reload_attach.h"

#include "agent/host/host_clock.h"
#include "agent/host/procfs.h"

enum {
	/*
	 * Each round attaches to the children that threads forked before the last round reached
	 * them.
	 */
	ROUNDS_MAX = 16,
};

/* The longest wait for a thread that may be inside a fork, such as one that stays in the kernel. */
#define FORK_TIMEOUT_NS (2 * NS_PER_SECOND)

/* /proc gives user time in ticks of 10 ms. After two of them, a thread has been in user space. */
#define USER_TIME_STEP_NS (20 * NS_PER_MS)

#define UNKNOWN UINT64_MAX

/* A thread that has the new counters. */
struct attached_thread {
	pid_t pid, tid;
	uint64_t attached_at;
	uint64_t user_ns; /* at that time */
	/* A child whose FORK is later has them too. UNKNOWN while an earlier fork may go on. */
	uint64_t inherited_from;
};

struct reload_attach {
	Counters *next;
	Stream *stream;
	GHashTable *threads; /* by tid */
};

static struct attached_thread *find_attached(const struct reload_attach *attach, pid_t tid)
{
	return g_hash_table_lookup(attach->threads, GINT_TO_POINTER(tid));
}

static void add_attached(struct reload_attach *attach, struct attached_thread thread)
{
	g_hash_table_insert(attach->threads, GINT_TO_POINTER(thread.tid),
			    g_memdup2(&thread, sizeof(thread)));
}

static void follow_fork(struct reload_attach *attach, const struct task_record *fork)
{
	struct attached_thread *parent = find_attached(attach, (pid_t)fork->parent_tid);
	const struct attached_thread *child = find_attached(attach, (pid_t)fork->tid);
	bool inherits = parent && parent->inherited_from < fork->time;

	/* A thread makes one fork at a time, so its next one begins after this. */
	if (parent && parent->attached_at < fork->time)
		parent->inherited_from = MIN(parent->inherited_from, fork->time);
	if (inherits)
		add_attached(attach,
			     (struct attached_thread){ (pid_t)fork->pid, (pid_t)fork->tid });
	else if (child && child->attached_at < fork->time) /* the tid's former owner */
		g_hash_table_remove(attach->threads, GUINT_TO_POINTER(fork->tid));
}

static void watch(void *attach, const struct record *record, bool taken)
{
	if (!taken || record->type != PERF_RECORD_FORK)
		return;
	struct task_record fork;
	g_autoptr(Error) err = task_record_parse(record, &fork);
	if (!err)
		follow_fork(attach, &fork);
}

static struct error *catch_up(struct reload_attach *attach)
{
	g_usleep(HOLD_BACK_NS / 1000);
	return stream_advance(attach->stream, host_clock_now() - HOLD_BACK_NS);
}

static struct error *attach_thread(struct reload_attach *attach, pid_t pid, pid_t tid)
{
	TRY(counters_attach_thread(attach->next, pid, tid));
	struct task_stat stat = { 0 };
	procfs_thread_stat(pid, tid, &stat);
	add_attached(attach,
		     (struct attached_thread){ pid, tid, host_clock_now(), stat.user_ns, UNKNOWN });
	return NULL;
}

/* A process that has ended counts too: it may have left a child that no record has shown yet. */
static struct error *attach_the_rest(struct reload_attach *attach, bool *any)
{
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	stream_list_processes(attach->stream, pids);
	for (unsigned i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, pid_t, i);
		g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
		g_array_append_val(tids, pid);
		procfs_list_threads(pid, tids);
		for (unsigned j = 0; j < tids->len; j++) {
			pid_t tid = g_array_index(tids, pid_t, j);
			if (find_attached(attach, tid))
				continue;
			*any = true;
			TRY(attach_thread(attach, pid, tid));
		}
	}
	return NULL;
}

/* A thread inside fork() is always running (R) or in uninterruptible sleep (D). */
static bool has_left_any_fork(const struct attached_thread *thread)
{
	struct task_stat stat;
	return !procfs_thread_stat(thread->pid, thread->tid, &stat) ||
	       (stat.state != 'R' && stat.state != 'D') ||
	       stat.user_ns >= thread->user_ns + USER_TIME_STEP_NS;
}

static bool forks_are_over(struct reload_attach *attach)
{
	bool over = true;
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, attach->threads);
	for (struct attached_thread *thread;
	     g_hash_table_iter_next(&iterator, NULL, (void **)&thread);) {
		if (thread->inherited_from != UNKNOWN)
			continue;
		if (has_left_any_fork(thread) ||
		    host_clock_now() >= thread->attached_at + FORK_TIMEOUT_NS)
			thread->inherited_from = host_clock_now();
		else
			over = false;
	}
	return over;
}

static struct error *attach_in_rounds(struct reload_attach *attach, struct error **refusal)
{
	for (int round = 0; round < ROUNDS_MAX; round++) {
		bool any = false;
		TRY(catch_up(attach));
		*refusal = attach_the_rest(attach, &any);
		if (*refusal || !any)
			break;
		/* Such a thread may have inherited some of the counters as well. */
		attach->next->overlapping |= round > 0;
		while (!forks_are_over(attach))
			TRY(catch_up(attach));
	}
	return NULL;
}

struct error *reload_attach_threads(Counters *next, Stream *stream, struct error **refusal)
{
	g_autoptr(GHashTable) threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct reload_attach attach = { next, stream, threads };
	if (!counters_need_threads(next))
		return NULL;
	stream_watch(stream, watch, &attach);
	struct error *err = attach_in_rounds(&attach, refusal);
	stream_watch(stream, NULL, NULL);
	return err;
}
