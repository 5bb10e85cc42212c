/*
 * crowd [CALLS]
 *
 * Prints "ready", and starts threads all the time until a byte comes on standard input, so that
 * some start while a recorder attaches. Then each calls getsid exactly CALLS (3) times, and the
 * program prints "calls TOTAL".
 */
#include <poll.h>

#include "workload.h"

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static int calls;

NAMED void *make_calls(void *unused)
{
	pthread_rwlock_rdlock(&gate);
	for (int i = 0; i < calls; i++)
		getsid(0);
	pthread_rwlock_unlock(&gate);
	return NULL;
}

int main(int argc, char **argv)
{
	static pthread_t threads[MAX_THREADS];
	calls = (int)argument(argc, argv, 1, 3);
	pthread_rwlock_wrlock(&gate);
	require(write(STDOUT_FILENO, "ready\n", 6) == 6, "write");

	int count = 0;
	struct pollfd input = { STDIN_FILENO, POLLIN, 0 };
	struct timespec gap = { 0, 300000 };
	while (ppoll(&input, 1, count < MAX_THREADS ? &gap : NULL, NULL) == 0)
		require(pthread_create(&threads[count++], NULL, make_calls, NULL) == 0, "thread");

	pthread_rwlock_unlock(&gate);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	printf("calls %d\n", count * calls);
	return 0;
}
