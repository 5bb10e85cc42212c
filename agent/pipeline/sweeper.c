#include "agent/pipeline/sweeper.h"

#include "agent/pipeline/item.h"

enum {
	/* A sweep looks at every thread, so it waits until a fair share of them may be new. */
	SWEEP_MIN_THREADS = 1024,
};

/* The records of a thread that is gone may still be on their way. */
#define SUSPICION_NS (5 * NS_PER_SECOND)

struct suspect {
	uint32_t tid;
	uint64_t serial; /* of its process */
};

struct used_cgroup {
	uint64_t id;
	GList link;
};

struct sweeper {
	Machine *machine;
	struct pipeline_hooks hooks;
	size_t threads_seen, threads_at_sweep;
	GArray *suspects; /* threads that did not exist at suspects_time, and had no EXIT */
	uint64_t suspects_time;
	GHashTable *cgroups; /* a set of struct used_cgroup */
	GQueue cgroups_by_use;
};

Sweeper *sweeper_new(Machine *machine, const struct pipeline_hooks *hooks)
{
	Sweeper *sweeper = g_new0(Sweeper, 1);
	sweeper->machine = machine;
	sweeper->hooks = *hooks;
	sweeper->suspects = g_array_new(false, false, sizeof(struct suspect));
	sweeper->cgroups = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	return sweeper;
}

void sweeper_free(Sweeper *sweeper)
{
	if (!sweeper)
		return;
	g_array_unref(sweeper->suspects);
	g_hash_table_unref(sweeper->cgroups);
	g_free(sweeper);
}

void sweeper_use_cgroup(Sweeper *sweeper, uint64_t id)
{
	struct used_cgroup *cgroup = g_hash_table_lookup(sweeper->cgroups, &id);
	if (cgroup) {
		g_queue_unlink(&sweeper->cgroups_by_use, &cgroup->link);
	} else {
		cgroup = g_new0(struct used_cgroup, 1);
		cgroup->id = id;
		cgroup->link.data = cgroup;
		g_hash_table_add(sweeper->cgroups, cgroup);
	}
	g_queue_push_tail_link(&sweeper->cgroups_by_use, &cgroup->link);
}

static void forget_cgroups(Sweeper *sweeper)
{
	size_t limit = sweeper->hooks.cgroup_path ? SWEEPER_LIVE_CGROUPS_MAX : SWEEPER_CGROUPS_MAX;
	while (sweeper->cgroups_by_use.length > limit) {
		struct used_cgroup *oldest = g_queue_pop_head_link(&sweeper->cgroups_by_use)->data;
		machine_forget_cgroup(sweeper->machine, oldest->id);
		g_hash_table_remove(sweeper->cgroups, oldest);
	}
}

static bool is_gone(const Sweeper *sweeper, const struct thread *thread)
{
	return thread->tid != 0 &&
	       !sweeper->hooks.thread_exists(sweeper->hooks.context, thread->tid);
}

static void find_suspects(Sweeper *sweeper, const GPtrArray *threads, uint64_t time)
{
	for (unsigned i = 0; i < threads->len; i++) {
		const struct thread *thread = g_ptr_array_index(threads, i);
		struct suspect suspect = { thread->tid, thread->process->serial };
		if (!thread->exited && is_gone(sweeper, thread))
			g_array_append_val(sweeper->suspects, suspect);
	}
	sweeper->suspects_time = time;
}

static void forget_suspects(Sweeper *sweeper)
{
	for (unsigned i = 0; i < sweeper->suspects->len; i++) {
		struct suspect suspect = g_array_index(sweeper->suspects, struct suspect, i);
		const struct thread *thread = machine_find_thread(sweeper->machine, suspect.tid);
		if (thread && !thread->exited && thread->process->serial == suspect.serial &&
		    is_gone(sweeper, thread))
			machine_forget_thread(sweeper->machine, suspect.tid);
	}
	g_array_set_size(sweeper->suspects, 0);
}

/* A thread's mark grows with the last chunk that dealt with it. */
static int compare_use(const void *left, const void *right)
{
	const struct thread *a = *(struct thread *const *)left, *b = *(struct thread *const *)right;
	if (a->mark != b->mark)
		return a->mark < b->mark ? 1 : -1;
	if (a->process->serial != b->process->serial)
		return a->process->serial < b->process->serial ? 1 : -1;
	return (a->tid < b->tid) - (a->tid > b->tid);
}

static void forget_unused(Sweeper *sweeper, GPtrArray *threads)
{
	size_t living = 0, exited = 0;
	if (threads->len <= SWEEPER_EXITED_THREADS_MAX)
		return;
	g_ptr_array_sort(threads, compare_use);
	for (unsigned i = 0; i < threads->len; i++) {
		const struct thread *thread = g_ptr_array_index(threads, i);
		if (thread->exited ? ++exited > SWEEPER_EXITED_THREADS_MAX
				   : ++living > SWEEPER_THREADS_MAX)
			machine_forget_thread(sweeper->machine, thread->tid);
	}
}

void sweeper_run(Sweeper *sweeper, size_t threads_seen, uint64_t time)
{
	forget_cgroups(sweeper);
	if (time_between(sweeper->suspects_time, time) >= SUSPICION_NS)
		forget_suspects(sweeper);

	sweeper->threads_seen += threads_seen;
	if (sweeper->suspects->len ||
	    sweeper->threads_seen < MAX(SWEEP_MIN_THREADS, sweeper->threads_at_sweep / 4))
		return;
	g_autoptr(GPtrArray) threads = machine_threads(sweeper->machine);
	sweeper->threads_seen = 0;
	sweeper->threads_at_sweep = threads->len;
	if (sweeper->hooks.thread_exists)
		find_suspects(sweeper, threads, time);
	else
		forget_unused(sweeper, threads);
}
