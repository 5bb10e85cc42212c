/*
 * sleeper [--gate] [COUNT [SECONDS]]
 *
 * Sleeps COUNT (5) times for SECONDS (0.1) in take_nap. A loaded machine wakes it late, so it ends
 * by printing how long that really took: "slept NANOSECONDS".
 */
#include "workload.h"

NAMED void sleep_for(double seconds)
{
	struct timespec left = { (time_t)seconds, (long)(seconds * 1e9) % 1000000000 };
	while (nanosleep(&left, &left) && errno == EINTR)
		continue;
}

/* libc has no frame pointers and so hides its caller: sleep_for is lost in place of take_nap. */
NAMED double take_nap(double seconds)
{
	double start = clock_seconds(CLOCK_MONOTONIC);
	sleep_for(seconds);
	return clock_seconds(CLOCK_MONOTONIC) - start;
}

int main(int argc, char **argv)
{
	wait_at_gate(take_gate(&argc, &argv));
	double slept = 0;
	for (long left = (long)argument(argc, argv, 1, 5); left > 0; left--)
		slept += take_nap(argument(argc, argv, 2, 0.1));
	printf("slept %.0f\n", slept * 1e9);
	return 0;
}
