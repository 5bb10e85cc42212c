/*
 * Spreads the connections over daemons of libmicrohttpd, each with one thread. To resume one
 * connection, a daemon walks through all that it has suspended, which takes a millisecond with
 * 10,000 long polls. So each takes a few hundred connections, and another starts when all are full.
 */
#pragma once

#include <microhttpd.h>

#include "shared/error.h"

typedef struct network_threads NetworkThreads;

/* Makes a daemon for daemon_loop.h that owns listener, and accepts up to max_connections. NULL if
 * it fails. */
typedef struct MHD_Daemon *daemon_starter(void *context, int listener, unsigned max_connections);

/* Borrows listener. Sets *threads before the first daemon starts, even if that fails. */
struct error *network_threads_start(int listener, unsigned max_connections, daemon_starter *start,
				    void *context, NetworkThreads **threads);

/* Stops the daemons, in which no connection may be suspended. Accepts NULL. */
void network_threads_free(NetworkThreads *threads);

/* The daemons call this with 1 for each connection that they accept, and with -1 at its end. */
void network_threads_count(NetworkThreads *threads, int change);
