/* What the workloads share. Each takes an optional first argument --gate. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define INLINE static inline __attribute__((always_inline))

/* A function that a profile shows under its own name: never inlined, cloned or merged. */
#ifdef __clang__
#define NAMED static __attribute__((noinline, disable_tail_calls))
#else
#define NAMED static __attribute__((noipa))
#endif

#define MAX_THREADS 1024

INLINE void require(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(1);
	}
}

/* Removes --gate from the arguments, and tells whether it was there. */
INLINE int take_gate(int *argc, char ***argv)
{
	if (*argc < 2 || strcmp((*argv)[1], "--gate") != 0)
		return 0;
	--*argc;
	++*argv;
	return 1;
}

/* Prints "ready", then waits for a byte on standard input, so that a recorder can attach. */
INLINE void wait_at_gate(int gated)
{
	char byte;
	if (gated)
		require(write(STDOUT_FILENO, "ready\n", 6) == 6 &&
				read(STDIN_FILENO, &byte, 1) >= 0,
			"gate");
}

INLINE double argument(int argc, char **argv, int index, double absent)
{
	return index < argc ? strtod(argv[index], NULL) : absent;
}

INLINE double clock_seconds(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Computes in the caller until its thread has used this much CPU time, whatever the load. */
INLINE void spin_until(double cpu_seconds)
{
	uint64_t state = 1;
	do {
		for (int i = 0; i < 150000; i++) {
			state = state * 6364136223846793005U + 1;
			__asm__ volatile("" : "+r"(state));
		}
	} while (clock_seconds(CLOCK_THREAD_CPUTIME_ID) < cpu_seconds);
}

INLINE void spin_for(double cpu_seconds)
{
	spin_until(clock_seconds(CLOCK_THREAD_CPUTIME_ID) + cpu_seconds);
}

/* Runs body in the main thread and in count - 1 others, which exist before the gate opens. */
INLINE void run_in_threads(void *(*body)(void *), int count, int gated)
{
	static pthread_barrier_t start;
	static pthread_t threads[MAX_THREADS];
	errno = EINVAL;
	require(count >= 1 && count <= MAX_THREADS, "threads");
	pthread_barrier_init(&start, NULL, count);
	for (int i = 1; i < count; i++)
		require(pthread_create(&threads[i], NULL, body, &start) == 0, "pthread_create");
	wait_at_gate(gated);
	body(&start);
	for (int i = 1; i < count; i++)
		pthread_join(threads[i], NULL);
}
