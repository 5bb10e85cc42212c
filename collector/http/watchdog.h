/*
 * Ends connections that are too slow. libmicrohttpd's own time-out starts anew with every byte, so
 * a client that drips them could stay for ever. Thread-safe.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define NO_DEADLINE INT64_MAX

typedef struct watchdog Watchdog;

struct watched_socket {
	_Atomic int64_t deadline_us; /* on the clock of g_get_monotonic_time() */
	_Atomic bool awaits_request; /* false while it is idle between two requests */
	bool encrypted;
	int fd;
	GList link;
};

Watchdog *watchdog_new(void);
void watchdog_free(Watchdog *watchdog);

/* The socket is shut down if its deadline passes; with a 408, if a request is incomplete. */
void watchdog_add(Watchdog *watchdog, struct watched_socket *socket);
void watchdog_remove(Watchdog *watchdog, struct watched_socket *socket);

/*
 * Closing a socket with unread input resets it, and the client never sees why it was refused. This
 * keeps a copy of fd open for a few seconds, and drops what comes.
 */
void watchdog_linger(Watchdog *watchdog, int fd);
