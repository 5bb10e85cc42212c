#include "agent/pipeline/stages/thread_states.h"

#include "agent/pipeline/stage.h"
#include "shared/perf/sideband.h"

/* Samples can follow a thread's EXIT. */
#define KEEP_AFTER_EXIT_NS (2 * NS_PER_SECOND)

struct thread_states {
	GHashTable *by_tid;
	GQueue living, exited;
	size_t size;
	GDestroyNotify clear;
};

ThreadStates *thread_states_new(size_t size, GDestroyNotify clear)
{
	ThreadStates *states = g_new0(ThreadStates, 1);
	states->by_tid = g_hash_table_new(NULL, NULL);
	states->size = size;
	states->clear = clear;
	return states;
}

static void drop(ThreadStates *states, struct thread_state *state)
{
	g_queue_unlink(state->exited ? &states->exited : &states->living, &state->link);
	g_hash_table_remove(states->by_tid, GUINT_TO_POINTER(state->tid));
	if (states->clear)
		states->clear(state);
	g_free(state);
}

static struct thread_state *next_to_evict(ThreadStates *states)
{
	return g_queue_peek_head(states->exited.length ? &states->exited : &states->living);
}

void thread_states_free(ThreadStates *states)
{
	if (!states)
		return;
	for (struct thread_state *state; (state = next_to_evict(states));)
		drop(states, state);
	g_hash_table_unref(states->by_tid);
	g_free(states);
}

void *thread_states_find(const ThreadStates *states, uint32_t tid)
{
	return g_hash_table_lookup(states->by_tid, GUINT_TO_POINTER(tid));
}

void *thread_states_get(ThreadStates *states, uint32_t tid)
{
	struct thread_state *state = thread_states_find(states, tid);
	if (state && state->exited)
		return state;
	if (state) {
		g_queue_unlink(&states->living, &state->link);
	} else {
		if (g_hash_table_size(states->by_tid) >= THREAD_STATES_MAX)
			drop(states, next_to_evict(states));
		state = g_malloc0(states->size);
		state->tid = tid;
		state->link.data = state;
		g_hash_table_insert(states->by_tid, GUINT_TO_POINTER(tid), state);
	}
	g_queue_push_tail_link(&states->living, &state->link);
	return state;
}

static void mark_exited(ThreadStates *states, uint32_t tid, uint64_t time)
{
	struct thread_state *state = thread_states_get(states, tid);
	if (state->exited)
		return;
	g_queue_unlink(&states->living, &state->link);
	g_queue_push_tail_link(&states->exited, &state->link);
	state->exited = true;
	state->exit_time = time;
}

struct error *thread_states_follow(ThreadStates *states, const struct record *record, uint64_t time)
{
	if (record->type != PERF_RECORD_FORK && record->type != PERF_RECORD_EXIT)
		return NULL;
	struct task_record task;
	TRY(task_record_parse(record, &task));

	struct thread_state *state;
	while ((state = g_queue_peek_head(&states->exited)) &&
	       time_between(state->exit_time, time) > KEEP_AFTER_EXIT_NS)
		drop(states, state);

	if (record->type == PERF_RECORD_EXIT)
		mark_exited(states, task.tid, time);
	else if ((state = thread_states_find(states, task.tid)))
		drop(states, state);
	return NULL;
}

void thread_states_follow_exec(ThreadStates *states, const struct record *record)
{
	if (record->type != PERF_RECORD_COMM || !(record->misc & PERF_RECORD_MISC_COMM_EXEC))
		return;
	struct comm_record comm;
	g_autoptr(Error) err = comm_record_parse(record, &comm);
	struct thread_state *state = err ? NULL : thread_states_find(states, comm.tid);
	if (state && state->exited)
		drop(states, state);
}

const GList *thread_states_living(const ThreadStates *states)
{
	return states->living.head;
}
