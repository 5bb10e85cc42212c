/*
 * filtered_calls [--gate] [ROUNDS [COMMON]]
 *
 * In each of ROUNDS (10) rounds, calls getsid(0) COMMON (100) times from common_call, and then
 * getsid(-ROUND) once from rare_call, with ROUND from 1 on. Both call it at the same stack pointer.
 */
#include <sys/syscall.h>

#include "workload.h"

static long rounds, common;
static volatile long sink;

NAMED void common_call(void)
{
	sink = syscall(SYS_getsid, 0L);
}

NAMED void rare_call(long round)
{
	sink = syscall(SYS_getsid, -round);
}

NAMED void *make_calls(void *barrier)
{
	pthread_barrier_wait(barrier);
	for (long round = 1; round <= rounds; round++) {
		for (long i = 0; i < common; i++)
			common_call();
		rare_call(round);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	int gated = take_gate(&argc, &argv);
	rounds = (long)argument(argc, argv, 1, 10);
	common = (long)argument(argc, argv, 2, 100);
	run_in_threads(make_calls, 1, gated);
	return 0;
}
