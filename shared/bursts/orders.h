/*
 * Reads and writes what an agent and a collector say about bursts: the agent's long poll, the
 * orders that answer it, and the agent's reports. docs/reference/api.md describes the exchange.
 * The readers pass over fields that they do not know, except within a group.
 */
#pragma once

#include "shared/bursts/burst.h"

/* Both are POSTs, under API_PREFIX. */
#define ORDERS_POLL_PATH "orders"
#define ORDERS_REPORT_PATH "orders/reports"

enum {
	/* A collector answers a poll after this long at the latest. */
	ORDERS_HOLD_MAX_SECONDS = 25,
	ORDERS_MAX = 256, /* in an answer, and reports in a request */
	ORDERS_AGENT_MAX_SIZE = 64,
	ORDERS_TAG_MAX_SIZE = 64,
	ORDER_REASON_MAX_SIZE = 1024,
	ORDERS_REQUEST_MAX_SIZE = 1 << 20,
	ORDERS_ANSWER_MAX_SIZE = 16 << 20,
};

/* In the functions below, the caller frees each text, and each reader's result. */

typedef struct orders_poll {
	char *host;
	/*
	 * Tells the agents of one host apart. An agent that restarts should keep it, so that its
	 * reports replace those from before.
	 */
	char *agent;
	json_t *labels; /* an object of strings */
	char *tag;      /* of the orders that the agent has, or NULL for an answer at once */
} OrdersPoll;

char *orders_poll_format(const OrdersPoll *poll);
struct error *orders_poll_parse(struct span text, OrdersPoll **poll);
void orders_poll_free(OrdersPoll *poll);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OrdersPoll, orders_poll_free)

/* A burst, as an agent gets it. It never changes: a cancelled one is left out of later answers. */
typedef struct order {
	char id[BURST_ID_SIZE + 1];
	int64_t start_ns, end_ns; /* fleet time; end_ns is 0 for a standing rule */
	GArray *groups;
	char *ordered_by; /* the token's name, or NULL */
	char *problem;    /* why groups could not be read, or NULL. Refuse the order with this. */
} Order;

Order *order_copy(const Order *order);
void order_free(Order *order);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Order, order_free)

/* One item of an answer's list "orders". */
json_t *order_to_json(const Order *order);

typedef struct order_list {
	char *tag;
	GPtrArray *orders; /* Order, oldest first */
} OrderList;

struct error *order_list_parse(struct span text, OrderList **list);
void order_list_free(OrderList *list);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OrderList, order_list_free)

/* It replaces the agent's earlier report on the same order. */
struct order_report {
	char id[BURST_ID_SIZE + 1];
	enum order_state state;
	char *reason;   /* why it was refused, or how it differs from the order; or NULL */
	GArray *groups; /* the speeds in force, or NULL */
	int64_t started_ns, ended_ns; /* fleet time, or 0 */
};

typedef struct order_reports {
	char *host, *agent; /* as in the poll */
	GArray *reports;    /* struct order_report; it frees their reason and groups */
} OrderReports;

OrderReports *order_reports_new(const char *host, const char *agent);
void order_reports_free(OrderReports *reports);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OrderReports, order_reports_free)

/* Copies report. It makes the reason one line within its limit, and keeps what fits of groups. */
void order_reports_add(OrderReports *reports, const struct order_report *report);

char *order_reports_format(const OrderReports *reports);
struct error *order_reports_parse(struct span text, OrderReports **reports);
