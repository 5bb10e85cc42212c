/* Keeps a stage's state for each thread, for as long as the thread lives. */
#pragma once

#include "shared/perf/record.h"

enum {
	/* More threads than this at once means that EXIT records were lost. */
	THREAD_STATES_MAX = 1 << 17,
};

/* The first member of a stage's own struct. */
struct thread_state {
	uint32_t tid;
	bool exited;
	uint64_t exit_time;
	GList link; /* among the living by last use, or among the exited by time */
};

typedef struct thread_states ThreadStates;

/* A state is size bytes, zero at first. clear (or NULL) frees what it points to. */
ThreadStates *thread_states_new(size_t size, GDestroyNotify clear);
void thread_states_free(ThreadStates *states);

void *thread_states_find(const ThreadStates *states, uint32_t tid);

/* Makes the state if it is new, which past the limit drops the one longest unused. */
void *thread_states_get(ThreadStates *states, uint32_t tid);

/* Drops a state when FORK gives its tid to another thread, or some time after its EXIT. */
struct error *thread_states_follow(ThreadStates *states, const struct record *record,
				   uint64_t time);

/*
 * Undoes an EXIT if the record is the COMM of an exec. A thread other than the first takes that
 * one's tid in an exec, and a set-user-id program has an EXIT as it starts.
 */
void thread_states_follow_exec(ThreadStates *states, const struct record *record);

/* The states of the threads that have not exited, in an order that only the input decides. */
const GList *thread_states_living(const ThreadStates *states);
