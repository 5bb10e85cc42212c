/* Defines the server's state, which server.c (connections) and dispatch.c (requests) share. */
#pragma once

#include "collector/http/access.h"
#include "collector/http/body.h"
#include "collector/http/daemon_loop.h"
#include "collector/http/network_threads.h"
#include "collector/http/request_stats.h"
#include "collector/http/server.h"
#include "collector/http/watchdog.h"
#include "collector/http/workers.h"

/* A connection may idle between requests for this many client time-outs. */
enum {
	IDLE_TIMEOUTS = 4
};

struct connections {
	GMutex lock;
	_Atomic unsigned ordinary;
	unsigned polling;   /* those that have carried a long poll */
	unsigned max;       /* of each of the two */
	unsigned total_max; /* what the descriptors allow */
};

struct http_server {
	struct server_options options;
	struct service *service;
	QueryQueue *queue;
	int listener;
	NetworkThreads *threads;
	Access *access;
	Workers *workers;
	Watchdog *watchdog;
	RequestStats *stats;
	struct body_buffers bodies;
	LongPolls *long_polls;
	struct connections connections;
	int unsent_replies; /* atomic: requests that went to a worker and have not ended */
	_Atomic uint64_t unsent_memory[POOL_COUNT]; /* their reply_memory */
};

/* The server's state for one connection. */
struct client {
	struct watched_socket socket;
	DaemonLoop *loop;
	int64_t idle_since_us;
	bool admitted;     /* within max_connections; the others get a 429 */
	bool polls;        /* it counts as a long poll's connection */
	bool has_served;   /* a request */
	bool url_too_long; /* of the request that is coming in */
	bool lingers;      /* refused while it was still sending */
};

static inline int64_t server_timeout_us(const HttpServer *server)
{
	return server->options.client_timeout_ns / 1000;
}

/* connections.c. The first also raises the limit on descriptors. */
void connections_set_limits(struct connections *connections, unsigned wanted);
void connections_add(HttpServer *server, struct client *client);
void connections_remove(HttpServer *server, struct client *client);

/* Counts an admitted connection by its request's route, or refuses a poll that has no room. */
void connections_classify(HttpServer *server, struct client *client, Request *request);
void connections_refuse_poll(Request *request);

/* libmicrohttpd's callbacks, with the server as their first argument. */
void *dispatch_url(void *data, const char *url, struct MHD_Connection *connection);
enum MHD_Result dispatch_step(void *data, struct MHD_Connection *connection, const char *path,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_size, void **slot);
void dispatch_end(void *data, struct MHD_Connection *connection, void **slot,
		  enum MHD_RequestTerminationCode reason);
