/*
 * Runs a daemon of libmicrohttpd on a thread. The library's own thread will not do: if it finds a
 * multiple of 128 sockets ready, it waits for another before it serves those.
 */
#pragma once

#include <microhttpd.h>

typedef struct daemon_loop DaemonLoop;

/* Takes a daemon with MHD_USE_EPOLL. NULL if it fails. */
DaemonLoop *daemon_loop_start(struct MHD_Daemon *daemon);

/* Stops the daemon too, in which no connection may be suspended. */
void daemon_loop_free(DaemonLoop *loop);

/* For the daemon's callbacks: the loop of the calling thread. */
DaemonLoop *daemon_loop_current(void);

/*
 * Call it after a connection has been resumed or closed. The daemon acts on those only as a run
 * begins, and its epoll descriptor does not always show them. Thread-safe.
 */
void daemon_loop_wake(DaemonLoop *loop);
