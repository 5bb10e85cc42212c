/*
 * For each line of input, reads the clock for that many seconds under 15 frames, and prints the
 * nanoseconds in which it did not run. Gaps of 200 us are not an interrupt's, and are left out. The
 * programs beside this one do the same in their languages. There each frame has its own function,
 * since code that recurs in a stack is cheaper to list.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static __attribute__((noinline)) long sum_gaps(long duration)
{
	long sum = 0;
	for (long last = now(), end = last + duration, time; last < end; last = time) {
		time = now();
		if (time - last > 1500 && time - last < 200000)
			sum += time - last;
	}
	return sum;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static __attribute__((noinline)) long descend(int depth, long duration)
{
	volatile long sum = depth ? descend(depth - 1, duration) : sum_gaps(duration);
	return sum;
}

int main(void)
{
	for (char line[64]; fgets(line, sizeof(line), stdin); (void)fflush(stdout))
		printf("%ld\n", descend(12, (long)(strtod(line, NULL) * 1e9)));
	return 0;
}
