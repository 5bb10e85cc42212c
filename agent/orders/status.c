#include "agent/orders/status.h"

#include "shared/log.h"
#include "shared/printable.h"

enum {
	STREAMS_MAX = 256, /* the latest of a standing rule's, which has any number */
};

struct order_status {
	Order *order;
	int64_t offset_ns;
	Reporter *reporter;
	Delivery *delivery;
	bool reported;
	struct order_report report; /* the latest; it owns only its reason */
	struct grant grant;
	char *departure; /* the latest reason of a grant, which outlasts it */
	struct awaited_chunks chunks;
};

OrderStatus *order_status_new(const Order *order, int64_t offset_ns, Reporter *reporter,
			      Delivery *delivery)
{
	OrderStatus *status = g_new(OrderStatus, 1);
	*status = (OrderStatus){ order_copy(order), offset_ns, reporter, delivery };
	status->chunks = (struct awaited_chunks){ g_ptr_array_new_with_free_func(g_free),
						  delivery_count_lost_chunks(delivery) };
	g_strlcpy(status->report.id, order->id, sizeof(status->report.id));
	return status;
}

void order_status_free(OrderStatus *status)
{
	order_free(status->order);
	g_free(status->report.reason);
	grant_clear(&status->grant);
	g_free(status->departure);
	g_ptr_array_unref(status->chunks.stream_ids);
	g_free(status);
}

const Order *order_status_order(const OrderStatus *status)
{
	return status->order;
}

bool order_status_has_run(const OrderStatus *status)
{
	return status->report.started_ns != 0;
}

/* An order is the collector's text, which must not write lines of its own into the log. */
static void log_state(const OrderStatus *status, const char *what, const char *detail)
{
	const Order *order = status->order;
	g_autofree char *length =
		order->end_ns ? format_duration(order->end_ns - order->start_ns) : NULL;
	const char *reason = status->report.reason;
	g_autofree char *line = g_strdup_printf(
		"burst %s (%s%s, ordered %s%s) %s%s%s%s", order->id,
		length ? "for " : "a standing rule", length ?: "",
		order->ordered_by ? "by " : "without a token's name", order->ordered_by ?: "", what,
		detail, reason ? ": " : "", reason ?: "");
	g_autofree char *printable = printable_text(line, -1, ' ');
	log_info("%s", printable);
}

static void report(OrderStatus *status, enum order_state state, const char *reason)
{
	struct order_report *report = &status->report;
	g_free(report->reason);
	report->state = state;
	report->reason = g_strdup(reason);
	report->groups = state == ORDER_REFUSED ? NULL : status->grant.groups;
	status->reported = true;
	/* The reporter's thread reads the list, which may grow here if the order comes back. */
	g_autoptr(GPtrArray) ids =
		g_ptr_array_copy(status->chunks.stream_ids, (GCopyFunc)(void *)g_strdup, NULL);
	struct awaited_chunks awaited = { ids, status->chunks.lost_before };
	reporter_add(status->reporter, report, state == ORDER_DONE ? &awaited : NULL);
}

void order_status_wait(OrderStatus *status)
{
	if (!status->reported)
		report(status, ORDER_WAITING, NULL);
}

void order_status_run(OrderStatus *status, int64_t time, struct grant grant)
{
	bool same = status->report.state == ORDER_RUNNING &&
		    g_str_equal(grant.events, status->grant.events) &&
		    g_strcmp0(grant.reason, status->grant.reason) == 0;
	grant_clear(&status->grant);
	status->grant = grant;
	if (same)
		return;
	if (grant.reason) {
		g_free(status->departure);
		status->departure = g_strdup(grant.reason);
	}
	status->report.started_ns = status->report.started_ns ?: time + status->offset_ns;
	status->report.ended_ns = 0;
	report(status, ORDER_RUNNING, grant.reason);
	log_state(status, "records ", grant.events);
}

void order_status_interrupt(OrderStatus *status, const char *why)
{
	char *reason = g_strconcat(
		"its counters were closed, since no others could be opened: ", why, NULL);
	order_status_run(status, 0,
			 (struct grant){ burst_groups_new(), g_strdup("nothing more"), reason });
}

void order_status_add_stream(OrderStatus *status, const char *stream_id)
{
	GPtrArray *ids = status->chunks.stream_ids;
	if (ids->len && g_str_equal(ids->pdata[ids->len - 1], stream_id))
		return;
	if (ids->len == STREAMS_MAX)
		g_ptr_array_remove_index(ids, 0);
	g_ptr_array_add(ids, g_strdup(stream_id));
}

void order_status_end(OrderStatus *status, int64_t time, const char *why)
{
	g_autoptr(GString) reason = g_string_new(
		order_status_has_run(status) ? why : "it was cancelled before its start");
	if (status->departure)
		g_string_append_printf(reason, "%s%s%s", reason->len ? "; " : "",
				       status->grant.reason ? "" : "for a time, ",
				       status->departure);
	if (order_status_has_run(status))
		status->report.ended_ns = time + status->offset_ns;
	report(status, ORDER_DONE, reason->len ? reason->str : NULL);
	log_state(status, "has ended", "");
}

void order_status_refuse(OrderStatus *status, const char *why)
{
	if (status->report.state == ORDER_REFUSED && g_str_equal(status->report.reason, why))
		return;
	report(status, ORDER_REFUSED, why);
	log_state(status, "is refused", "");
}
