#include "collector/http/network_threads.h"

#include <fcntl.h>
#include <stdbool.h>

#include "collector/http/daemon_loop.h"
#include "shared/log.h"

enum {
	CONNECTIONS_PER_THREAD = 512,
	THREADS_MAX = 128,
};

struct network_threads {
	int listener;
	unsigned max_connections;
	daemon_starter *start;
	void *context;

	GMutex lock;
	GPtrArray *daemons; /* DaemonLoop; NULL once they are stopping */
	unsigned connections, capacity;
};

/* A daemon that is full stops listening, so the next connection goes to one that has room. */
static bool add_daemon(NetworkThreads *threads)
{
	unsigned usual = MAX(CONNECTIONS_PER_THREAD, threads->max_connections / THREADS_MAX + 1);
	unsigned share = MIN(usual, threads->max_connections - threads->capacity);
	int listener = fcntl(threads->listener, F_DUPFD_CLOEXEC, 0);
	struct MHD_Daemon *daemon =
		listener < 0 ? NULL : threads->start(threads->context, listener, share);
	DaemonLoop *loop = daemon ? daemon_loop_start(daemon) : NULL;

	if (!loop)
		return false;
	g_ptr_array_add(threads->daemons, loop);
	threads->capacity += share;
	return true;
}

struct error *network_threads_start(int listener, unsigned max_connections, daemon_starter *start,
				    void *context, NetworkThreads **threads)
{
	NetworkThreads *made = *threads = g_new(NetworkThreads, 1);

	*made = (NetworkThreads){ listener, max_connections, start, context,
				  .daemons = g_ptr_array_new() };
	g_mutex_init(&made->lock);

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&made->lock);
	return add_daemon(made) ? NULL : error_new(ERROR_FAILED, "the HTTP server did not start");
}

void network_threads_free(NetworkThreads *threads)
{
	if (!threads)
		return;
	g_mutex_lock(&threads->lock);
	g_autoptr(GPtrArray) daemons = g_steal_pointer(&threads->daemons);
	g_mutex_unlock(&threads->lock);

	for (unsigned i = 0; i < daemons->len; i++)
		daemon_loop_free(daemons->pdata[i]);
	g_mutex_clear(&threads->lock);
	g_free(threads);
}

void network_threads_count(NetworkThreads *threads, int change)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&threads->lock);

	threads->connections += change;
	if (threads->daemons && threads->connections >= threads->capacity &&
	    threads->capacity < threads->max_connections && !add_daemon(threads))
		log_warning("cannot start another network thread, so clients beyond %u wait",
			    threads->capacity);
}
