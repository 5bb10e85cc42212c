/*
 * short_tasks COUNT SECONDS THREADS: COUNT processes (or threads, if THREADS is 1), one after the
 * other, each compute for SECONDS in short_job. Then long_job computes for a third of their sum.
 * Prints the CPU time of all of it.
 */
#include <sys/resource.h>
#include <sys/wait.h>

#include "workload.h"

static double seconds;

NAMED void *short_job(void *unused)
{
	spin_for(seconds);
	return NULL;
}

NAMED void long_job(double cpu_seconds)
{
	spin_for(cpu_seconds);
}

static void run_task(int as_thread)
{
	pthread_t thread;
	if (as_thread) {
		require(pthread_create(&thread, NULL, short_job, NULL) == 0, "pthread_create");
		pthread_join(thread, NULL);
		return;
	}
	pid_t child = fork();
	require(child >= 0, "fork");
	if (child == 0) {
		short_job(NULL);
		_exit(0);
	}
	waitpid(child, NULL, 0);
}

static double children_seconds(void)
{
	struct rusage usage;
	getrusage(RUSAGE_CHILDREN, &usage);
	return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
	       (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

int main(int argc, char **argv)
{
	int gated = take_gate(&argc, &argv);
	int count = (int)argument(argc, argv, 1, 300);
	seconds = argument(argc, argv, 2, 0.005);
	wait_at_gate(gated);
	for (int i = 0; i < count; i++)
		run_task((int)argument(argc, argv, 3, 0));
	double so_far = clock_seconds(CLOCK_PROCESS_CPUTIME_ID) + children_seconds();
	long_job(so_far / 3);
	printf("%f\n", clock_seconds(CLOCK_PROCESS_CPUTIME_ID) + children_seconds());
	return 0;
}
