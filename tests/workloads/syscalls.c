/*
 * syscalls [--gate] [COUNT [THREADS [GAP_SECONDS]]]
 *
 * Each thread calls getsid exactly COUNT (1000) times from make_calls, and sleeps GAP_SECONDS (0)
 * after each. Neither the loader nor libc makes that call.
 */
#include <sys/syscall.h>

#include "workload.h"

static long count;
static double gap;

NAMED void *make_calls(void *barrier)
{
	pthread_barrier_wait(barrier);
	for (long i = 0; i < count; i++) {
		syscall(SYS_getsid, 0);
		if (gap > 0)
			usleep((useconds_t)(gap * 1e6));
	}
	return NULL;
}

int main(int argc, char **argv)
{
	int gated = take_gate(&argc, &argv);
	count = (long)argument(argc, argv, 1, 1000);
	gap = argument(argc, argv, 3, 0);
	run_in_threads(make_calls, (int)argument(argc, argv, 2, 1), gated);
	return 0;
}
