#include "collector/query/label_keys.h"

#include "collector/catalog/hosts.h"
#include "collector/catalog/streams.h"

/* The names of tracepoints and probes have a colon. */
static bool event_may_have_key(const char *event, const char *key)
{
	enum quantity quantity = event_quantity(event);

	if (!key_field_name(key))
		return event_has_waits(event);
	return event && strchr(event, ':') &&
	       (quantity == QUANTITY_EVENTS || quantity == QUANTITY_LATENCY_NS);
}

static struct error *add_label_names(void *names, const char *json)
{
	g_autoptr(json_t) labels = json_loads(json, 0, NULL);
	const char *name;
	json_t *value;

	json_object_foreach(labels, name, value)
		g_hash_table_add(names, g_strdup(name));
	return NULL;
}

struct name_search {
	const struct selection *selection;
	GHashTable *names;
};

static struct error *add_names_if_seen(void *context, const struct host_stream *stream)
{
	const struct name_search *search = context;
	g_autoptr(json_t) labels = json_loads(stream->labels, 0, NULL);
	g_autoptr(json_t) events =
		search->selection->presence ? json_loads(stream->events, 0, NULL) : NULL;
	struct stream_fields fields = { stream->host.name, stream->name, labels, events };

	return selection_sees_stream(search->selection, &fields)
		       ? add_label_names(search->names, stream->labels)
		       : NULL;
}

struct error *label_names_list(struct catalog *catalog, const struct selection *selection,
			       GHashTable **names)
{
	g_autoptr(Transaction) transaction = NULL;

	*names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	if (selection->is_scoped)
		return catalog_list_host_streams(transaction, add_names_if_seen,
						 &(struct name_search){ selection, *names });
	return catalog_list_label_sets(transaction, add_label_names, *names);
}

static struct error *settle(struct catalog *catalog, struct selection *selection,
			    bool lists_streams)
{
	g_autoptr(GHashTable) names = NULL;

	for (unsigned i = 0; i < selection->matchers->len; i++) {
		struct matcher *matcher = selection->matchers->pdata[i];
		bool may_be_label = matcher->of_field || matcher->key == SAMPLE_KEY_WAIT ||
				    matcher->key == SAMPLE_KEY_WAKER ||
				    (matcher->of_pods && lists_streams);

		if (!may_be_label || matcher->of_scope ||
		    (!matcher->of_pods && event_may_have_key(selection->event, matcher->name)))
			continue;
		if (!names)
			TRY(label_names_list(catalog, selection, &names));
		if (g_hash_table_contains(names, matcher->name)) {
			matcher->key = SAMPLE_KEY_NONE;
			matcher->of_field = matcher->of_pods = false;
		}
	}
	return NULL;
}

struct error *label_keys_settle(struct catalog *catalog, struct selection *selection)
{
	return settle(catalog, selection, false);
}

struct error *label_keys_settle_for_streams(struct catalog *catalog, struct selection *selection)
{
	return settle(catalog, selection, true);
}

bool label_keys_include(const struct query_plan *plan, const char *key)
{
	unsigned labelled = 0;

	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = plan->streams->pdata[i];

		labelled += labels_override_pod_key(stream->labels, key) != NULL;
	}
	return labelled &&
	       (labelled == plan->streams->len ||
		(!key_reads_pods(key) && !event_may_have_key(plan->selection->event, key)));
}
