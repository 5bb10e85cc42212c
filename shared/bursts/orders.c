#include "shared/bursts/orders.h"

#include "shared/bursts/fields_private.h"
#include "shared/clock_exchange.h"
#include "shared/printable.h"

/* Takes object. */
static char *format_object(json_t *object)
{
	char *text = json_dumps(object, JSON_COMPACT);
	json_decref(object);
	return text;
}

static json_t *text_or_none(const char *text)
{
	return text ? json_text(text) : NULL;
}

static json_t *time_or_none(int64_t ns)
{
	return ns > 0 ? json_integer(ns) : NULL;
}

static struct error *read_sender(json_t *object, char **host, char **agent)
{
	TRY(field_read_text(object, "host", HOST_NAME_MAX_SIZE, host));
	TRY(field_read_text(object, "agent", ORDERS_AGENT_MAX_SIZE, agent));
	if (!*host || !*agent)
		return error_new(ERROR_INVALID, "the body lacks %s", *host ? "agent" : "host");
	return NULL;
}

static struct error *read_id(json_t *object, char id[BURST_ID_SIZE + 1])
{
	const char *text = json_string_value(json_object_get(object, "id"));
	TRY(burst_id_check(text));
	g_strlcpy(id, text, BURST_ID_SIZE + 1);
	return NULL;
}

static struct error *read_list(json_t *object, const char *key, json_t **list)
{
	*list = json_object_get(object, key);
	if (!json_is_array(*list))
		return error_new(ERROR_INVALID, "%s must be a list", key);
	if (json_array_size(*list) > ORDERS_MAX)
		return error_new(ERROR_LIMIT, "%s is over the limit of %d items", key, ORDERS_MAX);
	return NULL;
}

char *orders_poll_format(const OrdersPoll *poll)
{
	return format_object(json_pack("{so so sO* so*}", "host", json_text(poll->host), "agent",
				       json_text(poll->agent), "labels", poll->labels, "tag",
				       text_or_none(poll->tag)));
}

static struct error *check_labels(json_t *labels)
{
	const char *key;
	json_t *value;

	if (!json_is_object(labels))
		return error_new(ERROR_INVALID, "labels must be an object");
	if (json_object_size(labels) > LABELS_MAX)
		return error_new(ERROR_LIMIT, "labels is over the limit of %d labels", LABELS_MAX);
	json_object_foreach(labels, key, value) {
		TRY(field_check_text(value, "a label's value", LABEL_VALUE_MAX));
		TRY(label_check(key, json_string_value(value)));
	}
	return NULL;
}

struct error *orders_poll_parse(struct span text, OrdersPoll **poll)
{
	g_autoptr(json_t) object = NULL;
	g_autoptr(OrdersPoll) read = g_new0(OrdersPoll, 1);

	TRY(fields_parse_object(text, &object));
	TRY(read_sender(object, &read->host, &read->agent));
	read->labels = json_incref(field_get(object, "labels")) ?: json_object();
	TRY(check_labels(read->labels));
	TRY(field_read_text(object, "tag", ORDERS_TAG_MAX_SIZE, &read->tag));
	*poll = g_steal_pointer(&read);
	return NULL;
}

void orders_poll_free(OrdersPoll *poll)
{
	if (!poll)
		return;
	g_free(poll->host);
	g_free(poll->agent);
	json_decref(poll->labels);
	g_free(poll->tag);
	g_free(poll);
}

Order *order_copy(const Order *order)
{
	Order *copy = g_memdup2(order, sizeof(*order));
	copy->groups = burst_groups_copy(order->groups);
	copy->ordered_by = g_strdup(order->ordered_by);
	copy->problem = g_strdup(order->problem);
	return copy;
}

void order_free(Order *order)
{
	if (!order)
		return;
	g_clear_pointer(&order->groups, g_array_unref);
	g_free(order->ordered_by);
	g_free(order->problem);
	g_free(order);
}

json_t *order_to_json(const Order *order)
{
	return json_pack("{ss sI so* so so*}", "id", order->id, "start_ns",
			 (json_int_t)order->start_ns, "end_ns", time_or_none(order->end_ns),
			 "groups", burst_groups_to_json(order->groups), "ordered_by",
			 text_or_none(order->ordered_by));
}

static struct error *read_order(json_t *object, GPtrArray *orders)
{
	Order *order = g_new0(Order, 1);
	order->groups = burst_groups_new();
	g_ptr_array_add(orders, order);

	TRY(read_id(object, order->id));
	TRY(field_read_integer(object, "start_ns", 1, CLOCK_TIME_MAX, &order->start_ns));
	if (!order->start_ns)
		return error_new(ERROR_INVALID, "lacks start_ns");
	TRY(field_read_integer(object, "end_ns", order->start_ns + 1, CLOCK_TIME_MAX,
			       &order->end_ns));
	TRY(field_read_text(object, "ordered_by", BURST_NOTE_MAX_SIZE, &order->ordered_by));

	/* An order that only a later agent understands must not keep the others from this one. */
	g_autoptr(Error) err = burst_groups_from_json(field_get(object, "groups"), order->groups);
	if (err) {
		order->problem =
			g_strconcat("the agent cannot read the order: ", err->message, NULL);
		g_array_set_size(order->groups, 0);
	}
	return NULL;
}

struct error *order_list_parse(struct span text, OrderList **list)
{
	g_autoptr(json_t) object = NULL;
	g_autoptr(OrderList) read = g_new0(OrderList, 1);
	json_t *orders, *order;
	size_t index;

	read->orders = g_ptr_array_new_with_free_func((GDestroyNotify)order_free);
	TRY(fields_parse_object(text, &object));
	TRY(field_read_text(object, "tag", ORDERS_TAG_MAX_SIZE, &read->tag));
	if (!read->tag)
		return error_new(ERROR_INVALID, "the body lacks tag");
	TRY(read_list(object, "orders", &orders));
	json_array_foreach(orders, index, order)
		TRY(error_wrap(read_order(order, read->orders), "orders[%zu]", index));
	*list = g_steal_pointer(&read);
	return NULL;
}

void order_list_free(OrderList *list)
{
	if (!list)
		return;
	g_free(list->tag);
	g_ptr_array_unref(list->orders);
	g_free(list);
}

static void report_clear(void *data)
{
	struct order_report *report = data;
	g_free(report->reason);
	g_clear_pointer(&report->groups, g_array_unref);
}

OrderReports *order_reports_new(const char *host, const char *agent)
{
	OrderReports *reports = g_new0(OrderReports, 1);
	reports->host = g_strdup(host);
	reports->agent = g_strdup(agent);
	reports->reports = g_array_new(false, true, sizeof(struct order_report));
	g_array_set_clear_func(reports->reports, report_clear);
	return reports;
}

void order_reports_free(OrderReports *reports)
{
	if (!reports)
		return;
	g_free(reports->host);
	g_free(reports->agent);
	g_array_unref(reports->reports);
	g_free(reports);
}

static char *reason_within_limit(const char *reason)
{
	char *line = printable_text(reason, -1, ' ');
	if (strlen(line) > ORDER_REASON_MAX_SIZE)
		*g_utf8_find_prev_char(line, line + ORDER_REASON_MAX_SIZE + 1) = '\0';
	return line;
}

/* A host's usual events may be more than an order can name, and the state matters more. */
static GArray *groups_within_limits(const GArray *groups)
{
	GArray *kept = burst_groups_copy(groups);
	for (; kept->len; g_array_set_size(kept, kept->len - 1)) {
		g_autoptr(json_t) list = burst_groups_to_json(kept);
		g_autoptr(GArray) read = burst_groups_new();
		g_autoptr(Error) err = burst_groups_from_json(list, read);
		if (!err)
			return kept;
	}
	g_array_unref(kept);
	return NULL;
}

void order_reports_add(OrderReports *reports, const struct order_report *report)
{
	struct order_report copy = *report;
	copy.reason = report->reason ? reason_within_limit(report->reason) : NULL;
	copy.groups = report->groups ? groups_within_limits(report->groups) : NULL;
	g_array_append_val(reports->reports, copy);
}

char *order_reports_format(const OrderReports *reports)
{
	json_t *list = json_array();
	for (unsigned i = 0; i < reports->reports->len; i++) {
		const struct order_report *report =
			&g_array_index(reports->reports, struct order_report, i);
		json_array_append_new(
			list,
			json_pack("{ss ss so* so* so* so*}", "id", report->id, "state",
				  order_state_name(report->state), "reason",
				  text_or_none(report->reason), "groups",
				  report->groups ? burst_groups_to_json(report->groups) : NULL,
				  "started_ns", time_or_none(report->started_ns), "ended_ns",
				  time_or_none(report->ended_ns)));
	}
	return format_object(json_pack("{so so so}", "host", json_text(reports->host), "agent",
				       json_text(reports->agent), "reports", list));
}

static struct error *read_report(json_t *object, struct order_report *report)
{
	TRY(read_id(object, report->id));
	if (!order_state_find(json_string_value(json_object_get(object, "state")),
			      &report->state) ||
	    report->state == ORDER_UNREACHABLE)
		return error_new(ERROR_INVALID, "state must be waiting, running, done or refused");
	TRY(field_read_text(object, "reason", ORDER_REASON_MAX_SIZE, &report->reason));
	TRY(field_read_integer(object, "started_ns", 1, CLOCK_TIME_MAX, &report->started_ns));
	TRY(field_read_integer(object, "ended_ns", 1, CLOCK_TIME_MAX, &report->ended_ns));

	json_t *groups = field_get(object, "groups");
	if (!groups)
		return NULL;
	report->groups = burst_groups_new();
	return burst_groups_from_json(groups, report->groups);
}

struct error *order_reports_parse(struct span text, OrderReports **reports)
{
	g_autoptr(json_t) object = NULL;
	g_autoptr(OrderReports) read = order_reports_new(NULL, NULL);
	json_t *list, *item;
	size_t index;

	TRY(fields_parse_object(text, &object));
	TRY(read_sender(object, &read->host, &read->agent));
	TRY(read_list(object, "reports", &list));
	g_array_set_size(read->reports, json_array_size(list));
	json_array_foreach(list, index, item) {
		struct order_report *report =
			&g_array_index(read->reports, struct order_report, index);
		TRY(error_wrap(read_report(item, report), "reports[%zu]", index));
	}
	*reports = g_steal_pointer(&read);
	return NULL;
}
