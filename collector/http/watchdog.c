#include "collector/http/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <poll.h>
#include <sys/socket.h>

#include "shared/periodic.h"

enum {
	ROUND_SECONDS = 1,
	HANGUP_ROUND_MS = 25,
	HALF_CLOSE_WITHIN_US = G_USEC_PER_SEC / 2,
	LINGER_SECONDS = 5,
	LINGERING_MAX = 128,
	DISCARD_SIZE = 1 << 20,
};

struct watchdog {
	GMainContext *context;
	Periodic *thread;
	int lingering;
	GMutex lock;
	GQueue sockets;
	GQueue awaiting_answers;
	bool looks_for_hangups;
};

struct lingering_socket {
	Watchdog *watchdog;
	struct watched_socket socket;
};

/*
 * libmicrohttpd takes no answer in the middle of a request, so this one goes around it. That cannot
 * be done under TLS, whose session belongs to the server's thread.
 */
static void say_too_slow(int fd)
{
	static const char body[] =
		"{\"error\":{\"code\":\"too_slow\",\"message\":\"the request stalled for longer "
		"than --client-timeout, or its body came at less than 1 KiB/s\"}}\n";
	g_autofree char *answer =
		g_strdup_printf("HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n"
				"Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
				strlen(body), body);

	send(fd, answer, strlen(answer), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static gboolean end_overdue_sockets(void *data)
{
	Watchdog *watchdog = data;
	int64_t now = g_get_monotonic_time();
	g_mutex_lock(&watchdog->lock);
	for (GList *link = watchdog->sockets.head; link; link = link->next) {
		struct watched_socket *socket = link->data;
		if (socket->deadline_us >= now)
			continue;
		if (socket->awaits_request && !socket->encrypted)
			say_too_slow(socket->fd);
		shutdown(socket->fd, SHUT_RDWR);
	}
	g_mutex_unlock(&watchdog->lock);
	return G_SOURCE_CONTINUE;
}

/* The wait is in the main context, which also polls the lingering sockets. */
static int64_t iterate(void *data)
{
	Watchdog *watchdog = data;
	g_main_context_iteration(watchdog->context, true);
	return 0;
}

Watchdog *watchdog_new(void)
{
	Watchdog *watchdog = g_new0(Watchdog, 1);
	g_mutex_init(&watchdog->lock);
	watchdog->context = g_main_context_new();
	g_autoptr(GSource) rounds = g_timeout_source_new_seconds(ROUND_SECONDS);
	g_source_set_callback(rounds, end_overdue_sockets, watchdog, NULL);
	g_source_attach(rounds, watchdog->context);
	periodic_start(&(struct periodic_options){ "watchdog", iterate, watchdog },
		       &watchdog->thread);
	return watchdog;
}

void watchdog_free(Watchdog *watchdog)
{
	periodic_stop(watchdog->thread);
	g_main_context_wakeup(watchdog->context);
	periodic_free(watchdog->thread);
	g_main_context_unref(watchdog->context);
	g_mutex_clear(&watchdog->lock);
	g_free(watchdog);
}

void watchdog_add(Watchdog *watchdog, struct watched_socket *socket)
{
	socket->link = (GList){ .data = socket };
	g_mutex_lock(&watchdog->lock);
	g_queue_push_tail_link(&watchdog->sockets, &socket->link);
	g_mutex_unlock(&watchdog->lock);
}

void watchdog_remove(Watchdog *watchdog, struct watched_socket *socket)
{
	g_mutex_lock(&watchdog->lock);
	g_queue_unlink(&watchdog->sockets, &socket->link);
	g_mutex_unlock(&watchdog->lock);
}

/*
 * The end of a client's input may mean that it has gone, or that it has only closed its sending
 * side, as nc -N does. An interim answer tells which: a socket that is closed resets the
 * connection. HTTP/1.0 has no such answer, so there an end that comes with the request passes for a
 * half-close. TLS before 1.3 has no half-close.
 */
static bool has_gone_after_end_of_input(struct watched_socket *socket)
{
	static const char interim[] = "HTTP/1.1 100 Continue\r\n\r\n";
	struct hangup_watch *watch = &socket->hangup;

	if (socket->encrypted)
		return true;
	if (!watch->takes_interim_answers) {
		watch->half_closed =
			g_get_monotonic_time() - watch->since_us < HALF_CLOSE_WITHIN_US;
		return !watch->half_closed;
	}

	ssize_t sent = send(socket->fd, interim, strlen(interim), MSG_DONTWAIT | MSG_NOSIGNAL);
	watch->half_closed = sent == (ssize_t)strlen(interim);
	return !watch->half_closed && (sent >= 0 || errno != EAGAIN);
}

static bool has_gone(struct watched_socket *socket)
{
	struct pollfd state = { socket->fd, socket->hangup.half_closed ? 0 : POLLRDHUP };

	if (poll(&state, 1, 0) <= 0)
		return false;
	return state.revents != POLLRDHUP || has_gone_after_end_of_input(socket);
}

static void unwatch_hangup(Watchdog *watchdog, struct watched_socket *socket)
{
	if (g_steal_pointer(&socket->hangup.link.data))
		g_queue_unlink(&watchdog->awaiting_answers, &socket->hangup.link);
}

static gboolean look_for_hangups(void *data)
{
	Watchdog *watchdog = data;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&watchdog->lock);
	for (GList *link = watchdog->awaiting_answers.head; link;) {
		struct watched_socket *socket = link->data;
		link = link->next;
		if (!has_gone(socket))
			continue;
		unwatch_hangup(watchdog, socket);
		socket->hangup.on_hangup(socket->hangup.context);
	}
	watchdog->looks_for_hangups = watchdog->awaiting_answers.length > 0;
	return watchdog->looks_for_hangups;
}

void watchdog_watch_hangup(Watchdog *watchdog, struct watched_socket *socket,
			   const struct hangup_watch *watch)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&watchdog->lock);
	socket->hangup = *watch;
	socket->hangup.since_us = g_get_monotonic_time();
	socket->hangup.link = (GList){ .data = socket };
	g_queue_push_tail_link(&watchdog->awaiting_answers, &socket->hangup.link);
	if (watchdog->looks_for_hangups)
		return;
	watchdog->looks_for_hangups = true;

	g_autoptr(GSource) rounds = g_timeout_source_new(HANGUP_ROUND_MS);
	g_source_set_callback(rounds, look_for_hangups, watchdog, NULL);
	g_source_attach(rounds, watchdog->context);
}

void watchdog_unwatch_hangup(Watchdog *watchdog, struct watched_socket *socket)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&watchdog->lock);
	unwatch_hangup(watchdog, socket);
}

/* On TCP, MSG_TRUNC drops the bytes without copying them. */
static gboolean discard_input(int fd, GIOCondition condition, void *data)
{
	ssize_t size = recv(fd, NULL, DISCARD_SIZE, MSG_TRUNC | MSG_DONTWAIT);
	return size > 0 || (size < 0 && errno == EAGAIN);
}

static void lingering_free(void *data)
{
	g_autofree struct lingering_socket *lingering = data;
	watchdog_remove(lingering->watchdog, &lingering->socket);
	close(lingering->socket.fd);
	g_atomic_int_add(&lingering->watchdog->lingering, -1);
}

void watchdog_linger(Watchdog *watchdog, int fd)
{
	if (g_atomic_int_get(&watchdog->lingering) >= LINGERING_MAX)
		return;
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (copy < 0)
		return;
	g_atomic_int_inc(&watchdog->lingering);

	struct lingering_socket *lingering = g_new0(struct lingering_socket, 1);
	lingering->watchdog = watchdog;
	lingering->socket.fd = copy;
	lingering->socket.deadline_us =
		g_get_monotonic_time() + LINGER_SECONDS * G_TIME_SPAN_SECOND;
	watchdog_add(watchdog, &lingering->socket);

	g_autoptr(GSource) input = g_unix_fd_source_new(copy, G_IO_IN);
	g_source_set_callback(input, G_SOURCE_FUNC(discard_input), lingering, lingering_free);
	g_source_attach(input, watchdog->context);
}
