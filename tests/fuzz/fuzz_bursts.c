/* Tries the input as each body of bursts. What a reader takes must survive a round trip. */
#include "shared/bursts/orders.h"

/* Reads text and writes it again, or returns NULL. */
typedef char *rewriter(struct span text);

static char *rewrite_spec(struct span text)
{
	g_autoptr(BurstSpec) spec = NULL;
	g_autoptr(Error) err = burst_spec_parse(text, &spec);
	g_autoptr(json_t) object = err ? NULL : burst_spec_to_json(spec);
	return err ? NULL : json_dumps(object, 0);
}

static char *rewrite_poll(struct span text)
{
	g_autoptr(OrdersPoll) poll = NULL;
	g_autoptr(Error) err = orders_poll_parse(text, &poll);
	return err ? NULL : orders_poll_format(poll);
}

static char *rewrite_orders(struct span text)
{
	g_autoptr(OrderList) list = NULL;
	g_autoptr(Error) err = order_list_parse(text, &list);
	if (err)
		return NULL;
	json_t *orders = json_array();
	for (unsigned i = 0; i < list->orders->len; i++) {
		g_autoptr(Order) order = order_copy(list->orders->pdata[i]);
		g_assert_true(!order->problem == (order->groups->len > 0));
		json_array_append_new(orders, order_to_json(order));
	}
	g_autoptr(json_t) object = json_pack("{ss so}", "tag", list->tag, "orders", orders);
	return json_dumps(object, 0);
}

static char *rewrite_reports(struct span text)
{
	g_autoptr(OrderReports) read = NULL;
	g_autoptr(Error) err = order_reports_parse(text, &read);
	if (err)
		return NULL;
	g_autoptr(OrderReports) copy = order_reports_new(read->host, read->agent);
	for (unsigned i = 0; i < read->reports->len; i++)
		order_reports_add(copy, &g_array_index(read->reports, struct order_report, i));
	return order_reports_format(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	rewriter *const rewriters[] = { rewrite_spec, rewrite_poll, rewrite_orders,
					rewrite_reports };

	for (size_t i = 0; i < G_N_ELEMENTS(rewriters); i++) {
		g_autofree char *once = rewriters[i]((struct span){ data, size });
		if (!once)
			continue;
		g_autofree char *twice =
			rewriters[i]((struct span){ (const uint8_t *)once, strlen(once) });
		g_assert_cmpstr(once, ==, twice);
	}
	return 0;
}
