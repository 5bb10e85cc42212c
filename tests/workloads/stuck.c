/*
 * stuck [--gate] [THREADS]
 *
 * Holds a lock for which THREADS (1) threads wait in stuck_request. It prints "blocking" once they
 * exist, and lets them go on at the next byte on standard input. It ends at the byte after that.
 */
#include "workload.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

NAMED void *stuck_request(void *unused)
{
	pthread_mutex_lock(&lock);
	pthread_mutex_unlock(&lock);
	return unused;
}

NAMED void await_byte(const char *line)
{
	char byte;
	puts(line);
	fflush(stdout);
	require(read(STDIN_FILENO, &byte, 1) >= 0, "read");
}

int main(int argc, char **argv)
{
	wait_at_gate(take_gate(&argc, &argv));
	long count = (long)argument(argc, argv, 1, 1);
	pthread_t *threads = calloc(count, sizeof(*threads));
	pthread_attr_t small;
	require(threads && pthread_attr_init(&small) == 0, "threads");
	pthread_attr_setstacksize(&small, 128 << 10);
	pthread_mutex_lock(&lock);
	for (long i = 0; i < count; i++)
		require(pthread_create(&threads[i], &small, stuck_request, NULL) == 0,
			"pthread_create");
	await_byte("blocking");
	pthread_mutex_unlock(&lock);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	await_byte("joined");
	free(threads);
	return 0;
}
