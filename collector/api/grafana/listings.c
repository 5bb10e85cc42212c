/*
 * Handles the calls that fill Grafana's query editor: profile types, label names and label values.
 */
#include "collector/api/grafana/profile_type.h"
#include "collector/api/grafana/querier.h"
#include "collector/api/reply_warnings.h"
#include "collector/catalog/streams.h"
#include "collector/query/events.h"
#include "collector/query/results/labels.h"

static int compare_texts(const void *a, const void *b, void *unused)
{
	return strcmp(a, b);
}

static void add_types_of(GTree *types, json_t *events)
{
	g_autoptr(GArray) identities = event_identities_of_json(events, NULL);

	for (unsigned i = 0; i < identities->len; i++) {
		if (event_identity_at(identities, i)->key)
			g_tree_insert(types,
				      profile_type_of_event(event_identity_at(identities, i)->key),
				      NULL);
		if (event_has_waits(event_identity_at(identities, i)->key))
			g_tree_insert(types, profile_type_of_event(WALL_TIME_EVENT_NAME), NULL);
	}
}

static struct error *add_types(void *types, const char *json)
{
	g_autoptr(json_t) events = json_loads(json, 0, NULL);

	add_types_of(types, events);
	return NULL;
}

/* The catalog's lists of events do not say whose they are. */
static struct error *add_types_of_scope(const struct call *call, const struct selection *selection,
					GTree *types)
{
	g_autoptr(Query) query = NULL;

	TRY(query_open(service_query_context(call->service, call->request),
		       selection_copy(selection), &query));
	for (unsigned i = 0; i < query->plan->streams->len; i++) {
		const struct plan_stream *stream = query->plan->streams->pdata[i];

		if (stream->event_count)
			add_types_of(types, stream->described_events);
	}
	return NULL;
}

static int answer_type(void *id, void *unused, void *call)
{
	g_auto(GStrv) parts = g_strsplit(id, ":", -1);
	Querier__Type type = QUERIER__TYPE__INIT;
	Querier__Types types = QUERIER__TYPES__INIT;

	type.id = id;
	type.name = parts[0];
	type.sample_type = parts[1];
	type.sample_unit = parts[2];
	type.period_type = parts[3];
	type.period_unit = parts[4];
	types.n_types = 1;
	types.types = &(Querier__Type *){ &type };
	call_answer(call, &types.base);
	return false;
}

/* Grafana's health check calls this without bounds, so it avoids a plan, which lists all data. */
struct error *call_profile_types(const struct call *call)
{
	const Querier__TypesRequest *input = call->message;
	g_autoptr(GTree) types = g_tree_new_full(compare_texts, NULL, g_free, NULL);
	g_autoptr(Selection) selection = NULL;
	g_autoptr(Transaction) transaction = NULL;

	TRY(call_read_selection(call, &(struct call_selection){ input->start, input->end },
				&selection));
	if (selection->is_scoped)
		TRY(add_types_of_scope(call, selection, types));
	TRY(transaction_begin(call->service->catalog, TRANSACTION_READ, &transaction));
	if (!selection->is_scoped)
		TRY(catalog_list_event_lists(transaction, selection->from_ns, selection->to_ns,
					     add_types, types));
	g_tree_foreach(types, answer_type, (void *)call);
	return reply_warnings_add_expiry(call->request, transaction, selection);
}

/* A protobuf string must be UTF-8, or Grafana refuses the whole answer. */
static void answer_texts(const struct call *call, const GPtrArray *texts)
{
	Querier__Texts part = QUERIER__TEXTS__INIT;

	for (unsigned i = 0; i < texts->len; i++) {
		g_autofree char *valid = g_utf8_make_valid(texts->pdata[i], -1);

		part.n_texts = 1;
		part.texts = &valid;
		call_answer(call, &part.base);
	}
}

static void add_in_order(GPtrArray *names, const char *name)
{
	unsigned at = 0;

	while (at < names->len && strcmp(names->pdata[at], name) < 0)
		at++;
	if (at == names->len || !g_str_equal(names->pdata[at], name))
		g_ptr_array_insert(names, (int)at, g_strdup(name));
}

struct error *call_label_names(const struct call *call)
{
	const Querier__NamesRequest *input = call->message;
	struct call_selection fields = { input->start, input->end, input->selectors,
					 input->n_selectors };
	g_autoptr(Query) query = NULL;

	TRY(call_open_query(call, &fields, &query));

	g_autoptr(GPtrArray) names = NULL;
	TRY(labels_list_names(query, &names));
	add_in_order(names, SERVICE_NAME_KEY);
	reply_warnings_add_headers(call->request, query_warnings(query));
	answer_texts(call, names);
	return NULL;
}

struct error *call_label_values(const struct call *call)
{
	const Querier__ValuesRequest *input = call->message;
	struct call_selection fields = { input->start, input->end, input->selectors,
					 input->n_selectors };
	g_autoptr(Query) query = NULL;
	g_autoptr(GPtrArray) values = NULL;

	TRY(call_open_query(call, &fields, &query));
	TRY(labels_list_values(query, input->name, &values));
	reply_warnings_add_headers(call->request, query_warnings(query));
	answer_texts(call, values);
	return NULL;
}
