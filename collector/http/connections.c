/*
 * Decides which connections are served. Those of long polls are counted apart from the others, and
 * give way to them when descriptors are short.
 */
#include <inttypes.h>

#include "collector/http/request_private.h"
#include "collector/http/server_private.h"
#include "shared/files.h"
#include "shared/log.h"

enum {
	OTHER_DESCRIPTORS = 1024,
	/* Polls leave this part of the descriptors free, so that others need not wait for them. */
	RESERVE_SHARE = 8,
};

void connections_set_limits(struct connections *connections, unsigned wanted)
{
	uint64_t limit = descriptor_limit_raise();
	uint64_t room = limit - MIN(OTHER_DESCRIPTORS, limit / 2);

	if (room < wanted)
		log_info("the limit of %" PRIu64 " open files leaves room for %" PRIu64
			 " connections",
			 limit, room);
	connections->max = (unsigned)MIN(room, wanted);
	/* Both kinds at their limit, and more than the reserve. */
	connections->total_max = (unsigned)MIN(room, 2 * (uint64_t)wanted + wanted / 3 + 1);
}

static bool is_short_of_descriptors(const struct connections *connections)
{
	return connections->ordinary + connections->polling >
	       connections->total_max - connections->total_max / RESERVE_SHARE;
}

void connections_add(HttpServer *server, struct client *client)
{
	struct connections *connections = &server->connections;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&connections->lock);

	client->admitted = connections->ordinary < connections->max &&
			   connections->ordinary + connections->polling < connections->total_max;
	connections->ordinary += client->admitted;
}

void connections_remove(HttpServer *server, struct client *client)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&server->connections.lock);

	if (client->polls)
		server->connections.polling--;
	else
		server->connections.ordinary -= client->admitted;
}

void connections_refuse_poll(Request *request)
{
	request_refuse_as_busy(request, "the collector has no room for more waiting agents; raise"
					" --max-connections or its limit on open files");
	request_add_reply_header(request, "Connection", "close");
}

/*
 * A connection counts as a poll's from its first poll on. Otherwise a fleet that gets an order, and
 * asks for the time before it polls again, would fill the other count.
 */
void connections_classify(HttpServer *server, struct client *client, Request *request)
{
	struct connections *connections = &server->connections;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&connections->lock);
	bool polls = request->route->long_poll;

	if (polls && (is_short_of_descriptors(connections) ||
		      (!client->polls && connections->polling >= connections->max))) {
		connections_refuse_poll(request);
		return;
	}
	if (!polls && !client->has_served && connections->polling &&
	    is_short_of_descriptors(connections))
		long_polls_shed(server->long_polls);
	client->has_served = true;
	if (polls && !client->polls) {
		client->polls = true;
		connections->ordinary--;
		connections->polling++;
	}
}
