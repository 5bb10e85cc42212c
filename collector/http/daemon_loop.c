#include "collector/http/daemon_loop.h"

#include <glib.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/eventfd.h>

#include "shared/files.h"

struct daemon_loop {
	struct MHD_Daemon *daemon;
	int wake_fd;
	int stopping; /* atomic */
	GThread *thread;
};

static _Thread_local DaemonLoop *current;

static int timeout_ms(struct MHD_Daemon *daemon)
{
	MHD_UNSIGNED_LONG_LONG ms = 0;

	return MHD_get_timeout(daemon, &ms) == MHD_YES ? (int)MIN(ms, INT_MAX) : -1;
}

static void *run(void *data)
{
	DaemonLoop *loop = current = data;
	struct pollfd watches[] = {
		{ loop->wake_fd, POLLIN },
		{ MHD_get_daemon_info(loop->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, POLLIN },
	};

	while (!g_atomic_int_get(&loop->stopping)) {
		eventfd_t wakes = 0;

		MHD_run(loop->daemon);

		int ms = timeout_ms(loop->daemon);
		if (ms && poll(watches, G_N_ELEMENTS(watches), ms) > 0 && watches[0].revents)
			eventfd_read(loop->wake_fd, &wakes);
	}
	return NULL;
}

DaemonLoop *daemon_loop_start(struct MHD_Daemon *daemon)
{
	DaemonLoop *loop = g_new(DaemonLoop, 1);

	*loop = (DaemonLoop){ daemon, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	if (loop->wake_fd >= 0)
		loop->thread = g_thread_try_new("network", run, loop, NULL);
	if (!loop->thread)
		g_clear_pointer(&loop, daemon_loop_free);
	return loop;
}

void daemon_loop_free(DaemonLoop *loop)
{
	if (loop->thread) {
		g_atomic_int_set(&loop->stopping, true);
		daemon_loop_wake(loop);
		g_thread_join(loop->thread);
	}
	MHD_stop_daemon(loop->daemon);
	fd_close(loop->wake_fd);
	g_free(loop);
}

DaemonLoop *daemon_loop_current(void)
{
	return current;
}

void daemon_loop_wake(DaemonLoop *loop)
{
	eventfd_write(loop->wake_fd, 1);
}
