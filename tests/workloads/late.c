/*
 * late [--gate] [SECONDS]
 *
 * Uses SECONDS (0.2) of CPU time in each of main_work, thread_work and child_work. The thread
 * ("late-thread") and the forked child ("late-child") start only after the gate.
 */
#include <sys/prctl.h>
#include <sys/wait.h>

#include "workload.h"

static double seconds;

NAMED void main_work(void)
{
	spin_for(seconds);
}

NAMED void *thread_work(void *unused)
{
	prctl(PR_SET_NAME, "late-thread");
	spin_for(seconds);
	return NULL;
}

NAMED void child_work(void)
{
	prctl(PR_SET_NAME, "late-child");
	spin_for(seconds);
}

int main(int argc, char **argv)
{
	wait_at_gate(take_gate(&argc, &argv));
	seconds = argument(argc, argv, 1, 0.2);

	pid_t child = fork();
	require(child >= 0, "fork");
	if (child == 0) {
		child_work();
		return 0;
	}
	pthread_t thread;
	require(pthread_create(&thread, NULL, thread_work, NULL) == 0, "pthread_create");
	main_work();
	pthread_join(thread, NULL);
	require(waitpid(child, NULL, 0) == child, "waitpid");
	return 0;
}
