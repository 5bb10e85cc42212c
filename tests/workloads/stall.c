/*
 * stall [--gate] [SECONDS [STALL_AT]]
 *
 * For SECONDS (3), calls serve_request every 2 ms and otherwise sleeps. After STALL_AT seconds
 * (never) it spends 50 ms of CPU time in rebuild_index, once, and prints from when to when as Unix
 * times.
 */
#include <sched.h>

#include "workload.h"

#define STALL_SECONDS 0.05

NAMED void serve_request(void)
{
	spin_for(0);
}

NAMED void rebuild_index(void)
{
	spin_for(STALL_SECONDS);
}

int main(int argc, char **argv)
{
	wait_at_gate(take_gate(&argc, &argv));
	double seconds = argument(argc, argv, 1, 3);
	double stall_at = argument(argc, argv, 2, -1);

	/* Counted in rounds, so that a busy machine makes it longer and not thinner. */
	for (long round = 0; round < (long)(seconds * 500); round++) {
		if (round == (long)(stall_at * 500)) {
			/* Where that is allowed, a busy machine does not spread the stall out. */
			sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 });
			double began = clock_seconds(CLOCK_REALTIME);
			rebuild_index();
			printf("%.6f %.6f\n", began, clock_seconds(CLOCK_REALTIME));
			sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
		}
		serve_request();
		usleep(2000);
	}
	return 0;
}
