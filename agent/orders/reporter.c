#include "agent/orders/reporter.h"

#include <inttypes.h>

#include "agent/delivery/backoff.h"
#include "agent/delivery/client.h"
#include "agent/host/host_clock.h"
#include "shared/log.h"
#include "shared/periodic.h"

enum {
	/* The pauses between looks at the spool, which double. */
	FIRST_LOOK_US = 10000,
	LONGEST_LOOK_US = 500000,
	FINISH_US = 500000,
};

struct pending {
	OrderReports *one;
	struct awaited_chunks awaited;
};

struct reporter {
	Delivery *delivery;
	char *host, *agent;
	Client *client;
	Periodic *thread;
	struct backoff backoff;

	GMutex lock;
	GCond stepped;
	GHashTable *pending; /* by the order's id, a reference to its latest unsent report */
	int64_t look_us;
	uint64_t steps_begun, steps_ended;
};

static struct order_report *report_of(const struct pending *pending)
{
	return &g_array_index(pending->one->reports, struct order_report, 0);
}

static void pending_clear(void *data)
{
	struct pending *pending = data;
	order_reports_free(pending->one);
	g_clear_pointer(&pending->awaited.stream_ids, g_ptr_array_unref);
}

static void pending_unref(void *pending)
{
	g_atomic_rc_box_release_full(pending, pending_clear);
}

static bool is_due(const Reporter *reporter, const struct pending *pending)
{
	const GPtrArray *ids = pending->awaited.stream_ids;
	for (unsigned i = 0; ids && i < ids->len; i++)
		if (delivery_holds_stream(reporter->delivery, ids->pdata[i]))
			return false;
	return true;
}

/* The spool is asked without the lock, since it may wait for the disk. */
static GPtrArray *list_due(Reporter *reporter)
{
	GPtrArray *due = g_ptr_array_new_with_free_func(pending_unref);
	GHashTableIter iterator;
	g_mutex_lock(&reporter->lock);
	reporter->steps_begun++;
	g_hash_table_iter_init(&iterator, reporter->pending);
	for (void *pending; g_hash_table_iter_next(&iterator, NULL, &pending);)
		g_ptr_array_add(due, g_atomic_rc_box_acquire(pending));
	g_mutex_unlock(&reporter->lock);
	for (unsigned i = due->len; i-- > 0;)
		if (due->len > ORDERS_MAX || !is_due(reporter, due->pdata[i]))
			g_ptr_array_remove_index_fast(due, i);
	return due;
}

static void add_report(const Reporter *reporter, OrderReports *reports,
		       const struct pending *pending)
{
	struct order_report report = *report_of(pending);
	uint64_t lost = pending->awaited.stream_ids
				? delivery_count_lost_chunks(reporter->delivery) -
					  pending->awaited.lost_before
				: 0;
	g_autofree char *reason = g_strdup_printf(
		"%" PRIu64 " of the host's chunks were dropped or refused meanwhile%s%s", lost,
		report.reason ? "; " : "", report.reason ?: "");
	if (lost)
		report.reason = reason;
	order_reports_add(reports, &report);
}

/* Succeeds also if the collector will never take them. */
static struct error *send_reports(Reporter *reporter, const GPtrArray *due, struct reply *reply)
{
	g_autoptr(OrderReports) reports = order_reports_new(reporter->host, reporter->agent);
	for (unsigned i = 0; i < due->len; i++)
		add_report(reporter, reports, due->pdata[i]);
	g_autofree char *text = order_reports_format(reports);
	struct payload body = payload_of_span((struct span){ (uint8_t *)text, strlen(text) });
	struct call call = { "POST", ORDERS_REPORT_PATH, &body, .body_is_json = true };
	TRY(client_call(reporter->client, &call, reply));
	if (reply->status == 200 && json_is_object(reply->json))
		return NULL;
	struct error *err = client_reject(reporter->client, reply);
	if (!reply_is_refusal(reply))
		return err;
	log_as_warning(error_wrap(err, "reporting on bursts"));
	return NULL;
}

static void forget_sent(Reporter *reporter, const GPtrArray *sent)
{
	for (unsigned i = 0; i < sent->len; i++) {
		const char *id = report_of(sent->pdata[i])->id;
		if (g_hash_table_lookup(reporter->pending, id) == sent->pdata[i])
			g_hash_table_remove(reporter->pending, id);
	}
}

static int64_t step(void *context)
{
	Reporter *reporter = context;
	g_autoptr(GPtrArray) due = list_due(reporter);
	g_auto(Reply) reply = { 0 };
	g_autoptr(Error) err = due->len ? send_reports(reporter, due, &reply) : NULL;
	client_hang_up(reporter->client);

	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reporter->lock);
	uint64_t now = host_clock_now();
	if (err)
		backoff_fail(&reporter->backoff, now, reply.pause_ns ? now + reply.pause_ns : 0);
	if (err && reporter->backoff.retry_at <= now)
		return 0; /* the next collector has not been tried yet */
	reporter->steps_ended = reporter->steps_begun;
	g_cond_broadcast(&reporter->stepped);
	if (err)
		return (int64_t)(reporter->backoff.retry_at - now) / 1000;
	backoff_reset(&reporter->backoff);
	forget_sent(reporter, due);
	reporter->look_us = CLAMP(2 * reporter->look_us, FIRST_LOOK_US, LONGEST_LOOK_US);
	return g_hash_table_size(reporter->pending) ? reporter->look_us : PERIODIC_UNTIL_WOKEN;
}

Reporter *reporter_new(Delivery *delivery, const char *host, const char *agent)
{
	Collectors *collectors = delivery_collectors(delivery);
	Reporter *reporter = g_new(Reporter, 1);
	*reporter = (Reporter){
		.delivery = delivery,
		.host = g_strdup(host),
		.agent = g_strdup(agent),
		.client = client_new_apart(collectors),
		.backoff.collectors = collectors->count,
		.pending = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, pending_unref),
	};
	g_mutex_init(&reporter->lock);
	g_cond_init(&reporter->stepped);
	client_set_pace(reporter->client, CLIENT_HURRIED);
	periodic_start(&(struct periodic_options){ "reports", step, reporter }, &reporter->thread);
	return reporter;
}

void reporter_free(Reporter *reporter)
{
	if (!reporter)
		return;
	client_set_pace(reporter->client, CLIENT_STOPPED);
	periodic_free(reporter->thread);
	client_free(reporter->client);
	g_hash_table_unref(reporter->pending);
	g_cond_clear(&reporter->stepped);
	g_mutex_clear(&reporter->lock);
	g_free(reporter->host);
	g_free(reporter->agent);
	g_free(reporter);
}

void reporter_add(Reporter *reporter, const struct order_report *report,
		  const struct awaited_chunks *awaited)
{
	struct pending *pending = g_atomic_rc_box_new0(struct pending);
	pending->one = order_reports_new(NULL, NULL);
	order_reports_add(pending->one, report);
	if (awaited)
		pending->awaited = (struct awaited_chunks){ g_ptr_array_ref(awaited->stream_ids),
							    awaited->lost_before };
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reporter->lock);
	g_hash_table_replace(reporter->pending, report_of(pending)->id, pending);
	reporter->look_us = 0;
	periodic_wake(reporter->thread);
}

void reporter_finish(Reporter *reporter)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reporter->lock);
	uint64_t begun = reporter->steps_begun;
	int64_t deadline = g_get_monotonic_time() + FINISH_US;
	periodic_wake(reporter->thread);
	while (g_hash_table_size(reporter->pending) && reporter->steps_ended <= begun)
		if (!g_cond_wait_until(&reporter->stepped, &reporter->lock, deadline))
			break;
}
