/*
 * split [--gate] [SECONDS [THREADS [PERCENT]]]
 *
 * Each thread uses SECONDS (1) of CPU time: PERCENT (70) of it in heavy_work and the rest in
 * light_work, both called from run_split.
 */
#include "workload.h"

/* No multiple of a usual sampling period, so that samples do not lock onto one function. */
#define ROUND_SECONDS 0.0937

static double seconds;
static double heavy_share;

NAMED void heavy_work(double until)
{
	spin_until(until);
}

NAMED void light_work(double until)
{
	spin_until(until);
}

NAMED void *run_split(void *barrier)
{
	pthread_barrier_wait(barrier);
	double start = clock_seconds(CLOCK_THREAD_CPUTIME_ID);
	long rounds = (long)(seconds / ROUND_SECONDS) + 1;
	double length = seconds / (double)rounds;
	for (long round = 0; round < rounds; round++) {
		heavy_work(start + ((double)round + heavy_share) * length);
		light_work(start + ((double)round + 1) * length);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	int gated = take_gate(&argc, &argv);
	seconds = argument(argc, argv, 1, 1);
	heavy_share = argument(argc, argv, 3, 70) / 100;
	run_in_threads(run_split, (int)argument(argc, argv, 2, 1), gated);
	return 0;
}
