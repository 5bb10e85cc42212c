/* Handles the agents' side of bursts: POST orders, which is a long poll, and POST orders/reports.
 */
#include "collector/api/handlers.h"

#include "collector/api/clock.h"
#include "collector/bursts/bursts.h"
#include "collector/http/long_polls.h"

enum {
	/* Below the 30 s after which the strictest load balancers give up. */
	HOLD_MIN_US = 15 * G_USEC_PER_SEC,
	HOLD_MAX_US = ORDERS_HOLD_MAX_SECONDS * G_USEC_PER_SEC - POLL_OVERDUE_AFTER_US,
};

struct held_poll {
	Catalog *catalog;
	WaitingAgent *agent;
};

static struct error *check_host(const Request *request, const char *host)
{
	return request_token_allows_host(request, host)
		       ? NULL
		       : error_new(ERROR_DENIED, "this token is not for the host '%s'", host);
}

static bool answer_poll(Request *request, void *context, enum poll_occasion occasion)
{
	struct held_poll *held = context;
	GBytes *body = order_book_answer(held->agent, occasion != POLL_MAY_WAIT);

	if (body) {
		clock_add_reply_header(held->catalog, request);
		request_reply(request, 200, "application/json", body);
	} else if (occasion == POLL_OVERDUE) {
		request_refuse(request, 503, "unavailable",
			       "the collector cannot read the orders from its catalog");
	}
	return body || occasion == POLL_OVERDUE;
}

static void release_poll(void *context, bool hung_up)
{
	g_autofree struct held_poll *held = context;

	order_book_leave(held->agent, hung_up);
}

struct error *route_poll_orders(struct service *service, Request *request)
{
	g_autoptr(OrdersPoll) poll = NULL;

	TRY(orders_poll_parse(request_body(request), &poll));
	TRY(check_host(request, poll->host));

	struct held_poll *held = g_new(struct held_poll, 1);
	*held = (struct held_poll){ service->catalog, order_book_enter(service->bursts->book,
								       g_steal_pointer(&poll)) };
	/* At random, so that agents that have come together drift apart. */
	request_hold(request, &(struct long_poll){ answer_poll, release_poll, held,
						   g_random_int_range(HOLD_MIN_US, HOLD_MAX_US) });
	return NULL;
}

/* Reports are rare and come from a whole fleet at once, so their connections are not kept. */
static void answer_reports(void *request, struct error *err)
{
	request_add_reply_header(request, "Connection", "close");
	request_reply_json(request, 200, json_object());
	request_finish(request, err);
}

struct error *route_report_orders(struct service *service, Request *request)
{
	ReportWriter *writer = service->bursts->reports;
	g_autoptr(OrderReports) reports = NULL;

	TRY(order_reports_parse(request_body(request), &reports));
	TRY(check_host(request, reports->host));
	if (report_writer_is_full(writer)) {
		request_refuse_as_busy(request, "the waiting reports are at their limit of %d",
				       REPORTS_WAITING_MAX);
		request_add_reply_header(request, "Connection", "close");
		return NULL;
	}
	request_defer(request);
	report_writer_add(writer, g_steal_pointer(&reports), request_received_ns(request),
			  answer_reports, request);
	return NULL;
}
