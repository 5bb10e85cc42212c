/*
 * Ends connections that are too slow. libmicrohttpd's own time-out starts anew with every byte, so
 * a client that drips them could stay for ever. It also notices clients that hang up
 * while their connection is suspended, which libmicrohttpd does not poll. Thread-safe.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define NO_DEADLINE INT64_MAX

typedef struct watchdog Watchdog;

struct hangup_watch {
	void (*on_hangup)(void *context); /* runs on the watchdog's thread, and must not block */
	void *context;
	bool takes_interim_answers; /* the client speaks HTTP/1.1 */

	/* The rest is the watchdog's. */
	int64_t since_us;
	bool half_closed;
	GList link;
};

struct watched_socket {
	_Atomic int64_t deadline_us; /* on the clock of g_get_monotonic_time() */
	_Atomic bool awaits_request; /* false while it is idle between two requests */
	bool encrypted;
	int fd;
	GList link;
	struct hangup_watch hangup;
};

Watchdog *watchdog_new(void);
void watchdog_free(Watchdog *watchdog);

/* The socket is shut down if its deadline passes; with a 408, if a request is incomplete. */
void watchdog_add(Watchdog *watchdog, struct watched_socket *socket);
void watchdog_remove(Watchdog *watchdog, struct watched_socket *socket);

/* Calls on_hangup at most once. Nobody else may write to the socket until it is unwatched. */
void watchdog_watch_hangup(Watchdog *watchdog, struct watched_socket *socket,
			   const struct hangup_watch *watch);
void watchdog_unwatch_hangup(Watchdog *watchdog, struct watched_socket *socket);

/*
 * Closing a socket with unread input resets it, and the client never sees why it was refused. This
 * keeps a copy of fd open for a few seconds, and drops what comes.
 */
void watchdog_linger(Watchdog *watchdog, int fd);
