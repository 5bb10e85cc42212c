/* What Grafana's query editor offers: profile types, and the names and values of labels. */
#include "collector/pyroscope/profile_type.h"
#include "collector/pyroscope/scope.h"
#include "collector/query/caveats.h"
#include "collector/query/event_key.h"
#include "collector/query/labels.h"

static int compare_texts(const void *a, const void *b, void *unused)
{
	return strcmp(a, b);
}

static struct error *add_types(void *types, const struct sql_value *row)
{
	g_autoptr(json_t) events = json_loads(row[0].text, 0, NULL);
	g_autoptr(GArray) keys = event_keys_of_json(events, NULL);

	for (unsigned i = 0; i < keys->len; i++) {
		if (event_key_at(keys, i)->key)
			g_tree_insert(types, profile_type_of_event(event_key_at(keys, i)->key),
				      NULL);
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

/* This is also the health check, without bounds, where a plan would list all that is stored. */
struct error *call_profile_types(const struct call *call)
{
	const Querier__TypesRequest *asked = call->message;
	g_autoptr(GTree) types = g_tree_new_full(compare_texts, NULL, g_free, NULL);
	g_autoptr(Selection) selection = NULL;
	g_autoptr(Transaction) transaction = NULL;

	TRY(scope_select(call, &(struct scope){ asked->start, asked->end }, &selection));
	TRY(transaction_begin(call->service->catalog, TRANSACTION_READ, &transaction));
	TRY(transaction_run(transaction,
			    "SELECT DISTINCT events FROM streams WHERE EXISTS (SELECT 1 FROM runs"
			    " WHERE stream = streams.id AND end_ns >= $1 AND start_ns < $2)",
			    SQL_ARGS(SQL_INT(selection->from_ns), SQL_INT(selection->to_ns)),
			    add_types, types));
	g_tree_foreach(types, answer_type, (void *)call);
	return expiry_add_to_headers(transaction, selection, call->request);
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

struct error *call_label_names(const struct call *call)
{
	const Querier__NamesRequest *asked = call->message;
	struct scope scope = { asked->start, asked->end, asked->selectors, asked->n_selectors };
	g_autoptr(Query) query = NULL;

	TRY(scope_query(call, &scope, &query));

	g_autoptr(GPtrArray) names = labels_list_names(query);
	caveats_of_plan_add_to_headers(query->plan, call->request);
	answer_texts(call, names);
	return NULL;
}

struct error *call_label_values(const struct call *call)
{
	const Querier__ValuesRequest *asked = call->message;
	struct scope scope = { asked->start, asked->end, asked->selectors, asked->n_selectors };
	g_autoptr(Query) query = NULL;
	g_autoptr(GPtrArray) values = NULL;

	TRY(scope_query(call, &scope, &query));
	TRY(labels_list_values(query, asked->name, &values));
	if (query->tally)
		caveats_add_to_headers(query, call->request);
	else
		caveats_of_plan_add_to_headers(query->plan, call->request);
	answer_texts(call, values);
	return NULL;
}
