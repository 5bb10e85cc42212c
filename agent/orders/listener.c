#include "agent/orders/listener.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "agent/delivery/backoff.h"
#include "agent/delivery/client.h"
#include "agent/host/host_clock.h"
#include "shared/clock_estimate.h"
#include "shared/log.h"
#include "shared/periodic.h"

/* The least time from one poll to the next, in case something answers each at once. */
#define AFTER_NEWS_NS (20 * NS_PER_MS)
#define AFTER_NO_NEWS_NS NS_PER_SECOND

/* A poll that was held this long before it failed has met a proxy's limit, and no outage. */
#define HELD_NS (5 * NS_PER_SECOND)

/* The pause after collectors that lack the route. It doubles each time. */
#define NO_ROUTE_FIRST_NS (30 * NS_PER_SECOND)
#define NO_ROUTE_LONGEST_NS (5 * NS_PER_MINUTE)

/* Probes end once the clock is known this well, or have taken this much of the time to the start.
 */
#define GOOD_ERROR_NS NS_PER_MS
#define PROBING_NS (100 * NS_PER_MS)

enum {
	PROBES_MAX = 3,
	FAILURES_BEFORE_WARNING = 10,
};

struct listener {
	Collectors *collectors;
	Client *client;
	Periodic *thread;
	OrdersPoll *poll;
	struct backoff backoff;
	unsigned without_route; /* collectors in a row */
	uint64_t no_route_pause_ns;
	bool warned;
	int fd;

	GMutex lock;
	OrderList *news;
	int64_t offset_ns;
};

static struct clock_estimate estimate_now(const struct clock_history *history)
{
	if (history->count)
		return clock_estimate_at(history, host_clock_boot());
	/* Nothing tells fleet time, so the collector goes by the host's wall clock too. */
	struct clock_anchor now = host_clock_anchor();
	return (struct clock_estimate){ now.wall_ns - (int64_t)now.boot_ns, INT64_MAX };
}

/* A long poll alone bounds one side poorly, since its request left long ago. */
static int64_t measure_offset(Listener *listener, const struct reply *answer, bool has_orders)
{
	struct clock_history history = { 0 };
	if (answer->timed)
		clock_history_add(&history, &answer->exchange, CLOCK_HISTORY_MAX);
	uint64_t deadline = host_clock_now() + PROBING_NS;
	for (int i = 0; has_orders && i < PROBES_MAX && host_clock_now() < deadline &&
			estimate_now(&history).error_ns > GOOD_ERROR_NS;
	     i++) {
		g_auto(Reply) reply = { 0 };
		g_autoptr(Error) err =
			client_call(listener->client, &(struct call){ "GET", "clock" }, &reply);
		if (err)
			break;
		if (reply.timed)
			clock_history_add(&history, &reply.exchange, CLOCK_HISTORY_MAX);
	}
	return estimate_now(&history).offset_ns;
}

/* Takes list. */
static void publish(Listener *listener, OrderList *list, const struct reply *answer)
{
	int64_t offset_ns = measure_offset(listener, answer, list->orders->len > 0);
	g_free(listener->poll->tag);
	listener->poll->tag = g_strdup(list->tag);
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&listener->lock);
	order_list_free(listener->news);
	listener->news = list;
	listener->offset_ns = offset_ns;
	eventfd_write(listener->fd, 1);
}

static struct error *ask(Listener *listener, struct reply *reply, OrderList **list)
{
	g_autofree char *text = orders_poll_format(listener->poll);
	struct payload body = payload_of_span((struct span){ (uint8_t *)text, strlen(text) });
	struct call call = { "POST",
			     ORDERS_POLL_PATH,
			     &body,
			     .body_is_json = true,
			     .hold_ns = ORDERS_HOLD_MAX_SECONDS * NS_PER_SECOND,
			     .answer_max = ORDERS_ANSWER_MAX_SIZE };
	TRY(client_call(listener->client, &call, reply));
	g_autoptr(Error) unreadable =
		reply->status == 200 ? order_list_parse(span_of_bytes(reply->body), list) : NULL;
	return *list ? NULL : client_reject(listener->client, reply);
}

static uint64_t after_missing_route(Listener *listener, uint64_t now)
{
	if (++listener->without_route < listener->collectors->count)
		return now;
	listener->without_route = 0;
	listener->no_route_pause_ns =
		CLAMP(2 * listener->no_route_pause_ns, NO_ROUTE_FIRST_NS, NO_ROUTE_LONGEST_NS);
	client_hang_up(listener->client);
	return now +
	       (uint64_t)((double)listener->no_route_pause_ns * g_random_double_range(0.75, 1));
}

/* Delivery warns of a collector that is away, so this warns only of one that refuses. */
static uint64_t after_failure(Listener *listener, const struct reply *reply,
			      const struct error *err, uint64_t sent)
{
	uint64_t now = host_clock_now();
	if (reply->status == 404 || reply->status == 405 || reply->status == 501)
		return after_missing_route(listener, now);
	if (now - sent > HELD_NS)
		backoff_reset(&listener->backoff);
	backoff_fail(&listener->backoff, now, reply->pause_ns ? now + reply->pause_ns : 0);
	if (reply->status && reply->status < 500 && !listener->warned &&
	    listener->backoff.failures >= FAILURES_BEFORE_WARNING) {
		log_warning("bursts cannot reach this host: %s", err->message);
		listener->warned = true;
	}
	return listener->backoff.retry_at;
}

/* Returns when to poll again. */
static uint64_t poll_once(Listener *listener)
{
	uint64_t sent = host_clock_now();
	g_auto(Reply) reply = { 0 };
	g_autoptr(OrderList) list = NULL;
	g_autoptr(Error) err = ask(listener, &reply, &list);
	if (!list)
		return after_failure(listener, &reply, err, sent);
	backoff_reset(&listener->backoff);
	listener->without_route = listener->no_route_pause_ns = 0;
	if (g_strcmp0(list->tag, listener->poll->tag) == 0)
		return sent + AFTER_NO_NEWS_NS;
	publish(listener, g_steal_pointer(&list), &reply);
	return sent + AFTER_NEWS_NS;
}

static int64_t step(void *listener)
{
	uint64_t next = poll_once(listener), now = host_clock_now();
	return (int64_t)(next - MIN(next, now)) / 1000;
}

struct error *listener_start(Collectors *collectors, const OrdersPoll *poll, Listener **listener)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (fd < 0)
		return error_errno(errno, "listening for bursts");
	Listener *made = *listener = g_new(Listener, 1);
	*made = (Listener){
		.collectors = collectors,
		.client = client_new_apart(collectors),
		.poll = g_new(OrdersPoll, 1),
		.backoff.collectors = collectors->count,
		.fd = fd,
	};
	*made->poll = (OrdersPoll){ g_strdup(poll->host), g_strdup(poll->agent),
				    json_deep_copy(poll->labels) };
	g_mutex_init(&made->lock);
	periodic_start(&(struct periodic_options){ "orders", step, made }, &made->thread);
	return NULL;
}

void listener_stop(Listener *listener)
{
	periodic_stop(listener->thread);
	client_set_pace(listener->client, CLIENT_STOPPED);
}

void listener_free(Listener *listener)
{
	if (!listener)
		return;
	listener_stop(listener);
	periodic_free(listener->thread);
	client_free(listener->client);
	orders_poll_free(listener->poll);
	order_list_free(listener->news);
	g_mutex_clear(&listener->lock);
	close(listener->fd);
	g_free(listener);
}

int listener_fd(const Listener *listener)
{
	return listener->fd;
}

OrderList *listener_take(Listener *listener, int64_t *offset_ns)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&listener->lock);
	eventfd_t ignored;
	if (listener->news)
		eventfd_read(listener->fd, &ignored);
	*offset_ns = listener->offset_ns;
	return g_steal_pointer(&listener->news);
}
