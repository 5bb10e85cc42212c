#include "agent/capture/handover.h"

#include "agent/capture/procfs.h"
#include "agent/delivery/host_clock.h"

enum {
	/* Each round takes the children that threads had before the last round reached them. */
	ROUNDS_MAX = 16,
};

/* For a thread that shows no sign of being outside a fork, such as one that stays in the kernel. */
#define PATIENCE_NS (2 * NS_PER_SECOND)

/* /proc gives user time in ticks of 10 ms. After two of them, a thread has been in user space. */
#define USER_TIME_STEP_NS (20 * NS_PER_MS)

#define UNKNOWN UINT64_MAX

/* A thread that has the new counters. */
struct holder {
	pid_t pid, tid;
	uint64_t attached_at;
	uint64_t user_ns; /* at that time */
	/* A child whose FORK is later has them too. UNKNOWN while an earlier fork may go on. */
	uint64_t inherited_from;
};

struct handover {
	Counters *next;
	Stream *stream;
	GHashTable *holders; /* by tid */
};

static struct holder *find_holder(const struct handover *handover, pid_t tid)
{
	return g_hash_table_lookup(handover->holders, GINT_TO_POINTER(tid));
}

static void add_holder(struct handover *handover, struct holder holder)
{
	g_hash_table_insert(handover->holders, GINT_TO_POINTER(holder.tid),
			    g_memdup2(&holder, sizeof(holder)));
}

static void follow_fork(struct handover *handover, const struct task_record *fork)
{
	struct holder *parent = find_holder(handover, (pid_t)fork->parent_tid);
	const struct holder *child = find_holder(handover, (pid_t)fork->tid);
	bool inherits = parent && parent->inherited_from < fork->time;

	/* A thread makes one fork at a time, so its next one begins after this. */
	if (parent && parent->attached_at < fork->time)
		parent->inherited_from = MIN(parent->inherited_from, fork->time);
	if (inherits)
		add_holder(handover, (struct holder){ (pid_t)fork->pid, (pid_t)fork->tid });
	else if (child && child->attached_at < fork->time) /* the tid's former owner */
		g_hash_table_remove(handover->holders, GUINT_TO_POINTER(fork->tid));
}

static void watch(void *handover, const struct record *record, bool taken)
{
	if (!taken || record->type != PERF_RECORD_FORK)
		return;
	struct task_record fork;
	g_autoptr(Error) err = task_record_parse(record, &fork);
	if (!err)
		follow_fork(handover, &fork);
}

static struct error *catch_up(struct handover *handover)
{
	g_usleep(HOLD_BACK_NS / 1000);
	return stream_advance(handover->stream, host_clock_now() - HOLD_BACK_NS);
}

static struct error *attach_thread(struct handover *handover, pid_t pid, pid_t tid)
{
	TRY(counters_attach_thread(handover->next, pid, tid));
	struct task_stat stat = { 0 };
	procfs_thread_stat(pid, tid, &stat);
	add_holder(handover, (struct holder){ pid, tid, host_clock_now(), stat.user_ns, UNKNOWN });
	return NULL;
}

/* A process that has ended counts too: it may have left a child that no record has shown yet. */
static struct error *attach_the_rest(struct handover *handover, bool *any)
{
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	stream_list_processes(handover->stream, pids);
	for (unsigned i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, pid_t, i);
		g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
		g_array_append_val(tids, pid);
		procfs_list_threads(pid, tids);
		for (unsigned j = 0; j < tids->len; j++) {
			pid_t tid = g_array_index(tids, pid_t, j);
			if (find_holder(handover, tid))
				continue;
			*any = true;
			TRY(attach_thread(handover, pid, tid));
		}
	}
	return NULL;
}

/* A fork only runs (R) or waits uninterruptibly (D). */
static bool has_left_any_fork(const struct holder *holder)
{
	struct task_stat stat;
	return !procfs_thread_stat(holder->pid, holder->tid, &stat) ||
	       (stat.state != 'R' && stat.state != 'D') ||
	       stat.user_ns >= holder->user_ns + USER_TIME_STEP_NS;
}

static bool forks_are_over(struct handover *handover)
{
	bool over = true;
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, handover->holders);
	for (struct holder *holder; g_hash_table_iter_next(&iterator, NULL, (void **)&holder);) {
		if (holder->inherited_from != UNKNOWN)
			continue;
		if (has_left_any_fork(holder) ||
		    host_clock_now() >= holder->attached_at + PATIENCE_NS)
			holder->inherited_from = host_clock_now();
		else
			over = false;
	}
	return over;
}

static struct error *attach_in_rounds(struct handover *handover, struct error **refusal)
{
	for (int round = 0; round < ROUNDS_MAX; round++) {
		bool any = false;
		TRY(catch_up(handover));
		*refusal = attach_the_rest(handover, &any);
		if (*refusal || !any)
			break;
		/* Such a thread may have inherited some of the counters as well. */
		handover->next->overlapping |= round > 0;
		while (!forks_are_over(handover))
			TRY(catch_up(handover));
	}
	return NULL;
}

struct error *handover_attach(Counters *next, Stream *stream, struct error **refusal)
{
	g_autoptr(GHashTable) holders = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct handover handover = { next, stream, holders };
	if (!counters_need_threads(next))
		return NULL;
	stream_watch(stream, watch, &handover);
	struct error *err = attach_in_rounds(&handover, refusal);
	stream_watch(stream, NULL, NULL);
	return err;
}
