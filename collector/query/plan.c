#include "collector/query/plan.h"

#include "collector/query/absences.h"
#include "collector/query/event_key.h"
#include "collector/query/expiry.h"
#include "collector/query/overlap.h"
#include "collector/store/inventory.h"

enum {
	STREAM_MEMORY = 2048,
	OBJECT_MEMORY = 256,
	/* To PostgreSQL, starting a statement costs several times what a row does. */
	STREAMS_AT_ONCE = 60,
};

struct planning {
	struct query_plan *plan;
	GHashTable *objects;       /* by name */
	GHashTable *event_indices; /* + 1, by a key that tells events apart */
	GHashTable *documents;     /* parsed JSON by its text: streams mostly repeat theirs */
	GHashTable *asked;         /* the streams whose runs are being listed, by id */
	GHashTable *event_keys;    /* of each of the documents that lists events */
	const char *asked_key;     /* of the selection's event, or NULL */
	struct plan_stream *stream;
};

static void plan_stream_free(void *data)
{
	struct plan_stream *stream = data;

	overlap_free(stream->overlap);
	g_clear_pointer(&stream->tombstones, g_array_unref);
	g_array_unref(stream->dropped);
	json_decref(stream->described_target);
	g_free(stream->boot_id);
	g_free(stream->name);
	g_free(stream->host);
	json_decref(stream->labels);
	json_decref(stream->described_events);
	g_free(stream->events);
	g_array_unref(stream->runs);
	g_free(stream);
}

static void plan_event_clear(void *data)
{
	struct plan_event *event = data;

	g_free(event->name);
	g_free(event->unique_name);
}

void query_plan_free(struct query_plan *plan)
{
	if (!plan)
		return;
	for (unsigned i = 0; i < plan->objects->len; i++) {
		struct plan_object *object = g_ptr_array_index(plan->objects, i);

		g_ptr_array_unref(object->runs);
		g_free(object->name);
		g_free(object);
	}
	pins_free(plan->pins);
	slips_free(plan->slips);
	g_ptr_array_unref(plan->objects);
	g_ptr_array_unref(plan->streams);
	g_array_unref(plan->events);
	budget_free(plan->budget);
	g_free(plan->expiry);
	g_free(plan);
}

static void document_free(void *document)
{
	json_decref(document);
}

static json_t *parse_document(struct planning *work, const char *text)
{
	json_t *document = g_hash_table_lookup(work->documents, text);

	if (!document) {
		document = json_loads(text, 0, NULL) ?: json_null();
		g_hash_table_insert(work->documents, g_strdup(text), document);
	}
	return document;
}

bool selection_asks_stream_id(const struct selection *selection)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		if (g_str_equal(((struct matcher *)selection->matchers->pdata[i])->name,
				STREAM_ID_KEY))
			return true;
	}
	return false;
}

json_t *stream_labels_for(const struct selection *selection, json_t *labels, const char *stream_id)
{
	if (!json_is_object(labels) || !selection_asks_stream_id(selection))
		return json_incref(labels);

	json_t *copy = json_pack("{so}", STREAM_ID_KEY, json_text(stream_id));
	json_object_update(copy, labels);
	return copy;
}

static struct error *take_stream(void *context, const struct sql_value *row)
{
	struct planning *work = context;
	json_t *labels = parse_document(work, row[3].text);
	g_autoptr(json_t) matched = stream_labels_for(work->plan->selection, labels, row[1].text);

	slips_see_stream(work->plan->slips, row[2].text, matched);
	if (!selection_takes_stream(work->plan->selection, row[2].text, matched))
		return NULL;

	struct plan_stream stream = {
		.id = row[0].integer,
		.name = g_strdup(row[1].text),
		.host = g_strdup(row[2].text),
		.labels = json_incref(labels),
		.described_events = json_incref(parse_document(work, row[4].text)),
		.origin_ns = row[5].integer,
		.has_gaps = row[6].integer > 0,
		.has_tombstones = row[7].integer > 0,
		.tail_unknown = row[8].type == SQL_TYPE_NULL,
		.expired_sequence = row[9].integer,
		.boot_id = g_strdup(row[10].text),
		.start_perf_ns = row[11].integer,
		.end_perf_ns = row[12].integer,
		.dropped = g_array_new(false, true, sizeof(struct event_counts)),
		.runs = g_array_new(false, false, sizeof(struct plan_run)),
		.start_ns = INT64_MAX,
		.end_ns = INT64_MIN,
	};
	if (row[13].text && *row[13].text)
		stream.described_target = json_loads(row[13].text, 0, NULL);
	stream.target = stream_target_unpack(stream.described_target);
	g_ptr_array_add(work->plan->streams, g_memdup2(&stream, sizeof(stream)));
	return budget_charge(work->plan->budget, STREAM_MEMORY);
}

static struct error *list_streams(Transaction *transaction, struct planning *work)
{
	const struct selection *selection = work->plan->selection;

	return transaction_run(
		transaction,
		"SELECT streams.id, streams.name, hosts.name, labels, events, origin_wall_ns, "
		"highest_sequence + 1 - chunks - dropped_chunks, dropped_chunks, last_sequence, "
		"expired_sequence, boot_id, origin_perf_ns, (SELECT COALESCE(MAX(end_perf_ns), 0) "
		"FROM placed_stretches WHERE stream = streams.id), "
		/* Most hosts have one stream, whose target is then not worth parsing. */
		"CASE WHEN EXISTS (SELECT 1 FROM streams AS other WHERE other.host = streams.host "
		"AND other.id <> streams.id) THEN target ELSE '' END "
		"FROM streams JOIN hosts ON hosts.id = host "
		"WHERE highest_sequence + 1 > chunks OR EXISTS "
		"(SELECT 1 FROM runs WHERE stream = streams.id AND end_ns >= $1 AND start_ns < $2) "
		"ORDER BY hosts.name, origin_wall_ns, streams.name",
		SQL_ARGS(SQL_INT(selection->from_ns), SQL_INT(selection->to_ns)), take_stream,
		work);
}

static struct plan_object *find_object(struct planning *work, const char *name, bool is_pack)
{
	struct plan_object *object = g_hash_table_lookup(work->objects, name);

	if (object)
		return object;
	object = g_new(struct plan_object, 1);
	*object = (struct plan_object){ g_strdup(name), is_pack, .runs = g_ptr_array_new() };
	pins_add(work->plan->pins, name);
	g_ptr_array_add(work->plan->objects, object);
	g_hash_table_insert(work->objects, object->name, object);
	return object;
}

static struct error *take_run(void *context, const struct sql_value *row)
{
	struct planning *work = context;
	struct plan_stream *stream = g_hash_table_lookup(work->asked, &row[7].integer);
	unsigned known = work->plan->objects->len;
	struct plan_run run = {
		.stream = stream,
		.object = find_object(work, row[0].text, row[1].integer == LEVEL_PACK),
		.position = row[2].integer,
		.size = row[3].integer,
		.start_ns = row[4].integer,
		.end_ns = row[5].integer,
		.digest = first_digest(row[6].blob),
	};

	g_array_append_val(stream->runs, run);
	stream->start_ns = MIN(stream->start_ns, run.start_ns);
	stream->end_ns = MAX(stream->end_ns, run.end_ns);
	return budget_charge(work->plan->budget,
			     2 * sizeof(run) +
				     (work->plan->objects->len > known ? OBJECT_MEMORY : 0));
}

/*
 * For $1 and $2, the times, and then STREAMS_AT_ONCE ids. Every run has its object, but a plain
 * join would let a planner start from a few objects and read all their runs each time.
 */
static char *runs_statement(void)
{
	GString *sql = g_string_new("SELECT name, level, position, runs.size, start_ns, end_ns, "
				    "substr(digests, 1, 8), stream "
				    "FROM runs LEFT JOIN objects ON objects.id = object "
				    "WHERE end_ns >= $1 AND start_ns < $2 AND stream IN ($3");

	for (unsigned i = 1; i < STREAMS_AT_ONCE; i++)
		g_string_append_printf(sql, ", $%u", 3 + i);
	g_string_append(sql, ") ORDER BY stream, end_ns, first_sequence");
	return g_string_free(sql, false);
}

static struct error *list_runs(Transaction *transaction, struct planning *work)
{
	const GPtrArray *streams = work->plan->streams;
	g_autofree char *sql = runs_statement();
	struct sql_value values[2 + STREAMS_AT_ONCE] = { SQL_INT(work->plan->selection->from_ns),
							 SQL_INT(work->plan->selection->to_ns) };

	for (unsigned first = 0; first < streams->len; first += STREAMS_AT_ONCE) {
		g_hash_table_remove_all(work->asked);
		for (unsigned i = 0; i < STREAMS_AT_ONCE; i++) {
			/* The last stream fills the places that are left. */
			struct plan_stream *stream =
				streams->pdata[MIN(first + i, streams->len - 1)];

			values[2 + i] = SQL_INT(stream->id);
			g_hash_table_insert(work->asked, &stream->id, stream);
		}
		TRY(transaction_run(transaction, sql,
				    (struct sql_arguments){ values, G_N_ELEMENTS(values) },
				    take_run, work));
	}
	return NULL;
}

static void name_event(struct plan_event *event, const char *unique_name, size_t rank_length)
{
	plan_event_clear(event);
	event->unique_name = g_strdup(unique_name);
	event->name =
		g_strndup(unique_name, strlen(unique_name) - MIN(rank_length, strlen(unique_name)));
}

static uint32_t find_event(struct planning *work, json_t *described, const struct event_key *own)
{
	GArray *events = work->plan->events;
	const char *name = json_string_value(json_object_get(described, "name")) ?: "";
	g_autofree char *key = g_strconcat(own->key ? "+" : "-", own->key ?: name, NULL);
	unsigned index = GPOINTER_TO_UINT(g_hash_table_lookup(work->event_indices, key));
	bool is_asked = own->key && g_strcmp0(own->key, work->asked_key) == 0;
	const char *spelling = is_asked ? work->plan->selection->event : own->unique_name ?: name;
	size_t rank_length = strlen(own->unique_name ?: name) - strlen(name);

	if (!index) {
		struct plan_event event = { .internal = !own->key, .speed_since_ns = INT64_MIN };

		name_event(&event, spelling, rank_length);
		index = g_array_append_val(events, event)->len;
		g_hash_table_insert(work->event_indices, g_steal_pointer(&key),
				    GUINT_TO_POINTER(index));
	} else if (!g_str_equal(plan_event_at(work->plan, index - 1)->unique_name, spelling)) {
		name_event(plan_event_at(work->plan, index - 1), own->key, rank_length);
	}
	if (is_asked)
		work->plan->selected_event = (int)index - 1;

	struct plan_event *event = plan_event_at(work->plan, index - 1);
	json_t *frequency = json_object_get(described, "frequency");
	if (work->stream->origin_ns >= event->speed_since_ns) {
		event->speed_since_ns = work->stream->origin_ns;
		event->by_frequency = frequency != NULL;
		event->speed =
			json_integer_value(frequency ?: json_object_get(described, "period"));
	}
	return index - 1;
}

static void number_events(struct planning *work)
{
	struct plan_stream *stream = work->stream;
	const GArray *keys = g_hash_table_lookup(work->event_keys, stream->described_events);

	if (!keys) {
		keys = event_keys_of_json(stream->described_events, work->plan->selection->event);
		g_hash_table_insert(work->event_keys, stream->described_events, (void *)keys);
	}
	stream->event_count = json_array_size(stream->described_events);
	stream->events = g_new(uint32_t, stream->event_count);
	for (uint32_t i = 0; i < stream->event_count; i++)
		stream->events[i] = find_event(work, json_array_get(stream->described_events, i),
					       event_key_at(keys, i));
}

static void add_dropped(struct query_plan *plan, struct plan_stream *stream)
{
	const GArray *dropped = stream->dropped;

	stream->dropped_samples = 0;
	for (uint32_t i = 0; i < MIN(dropped->len, stream->event_count); i++) {
		const struct event_counts *counts = &g_array_index(dropped, struct event_counts, i);
		struct plan_event *event = plan_event_at(plan, stream->events[i]);

		event->dropped_samples += counts->samples;
		event->lost_events += counts->lost_events;
		event->lost_samples += counts->lost_samples;
		event->unsampled_ns += counts->unsampled_ns;
		if (!plan->selection->event || plan->selected_event == (int)stream->events[i])
			stream->dropped_samples += counts->samples;
	}
}

void plan_sum_dropped(struct query_plan *plan)
{
	for (unsigned i = 0; i < plan->events->len; i++) {
		struct plan_event *event = plan_event_at(plan, i);

		event->dropped_samples = event->lost_events = event->lost_samples = 0;
		event->unsampled_ns = 0;
	}
	for (unsigned i = 0; i < plan->streams->len; i++)
		add_dropped(plan, plan->streams->pdata[i]);
}

static struct error *list_tombstones(Transaction *transaction, const struct query_plan *plan)
{
	for (unsigned i = 0; i < plan->streams->len; i++) {
		struct plan_stream *stream = plan->streams->pdata[i];

		if (stream->overlap && stream->has_tombstones)
			TRY(absences_list_dropped(transaction, plan->selection, stream->id,
						  plan->budget, &stream->tombstones));
	}
	return NULL;
}

static struct error *plan_stream(Transaction *transaction, struct planning *work)
{
	struct query_plan *plan = work->plan;
	struct plan_stream *stream = work->stream;

	for (unsigned i = 0; i < stream->runs->len; i++) {
		struct plan_run *run = &g_array_index(stream->runs, struct plan_run, i);
		g_ptr_array_add(run->object->runs, run);
	}
	if (stream->has_gaps)
		TRY(absences_count_missing(transaction, plan->selection, stream->id,
					   stream->expired_sequence, &stream->missing_chunks));
	plan->missing_chunks += stream->missing_chunks;
	if (stream->has_tombstones)
		TRY(absences_sum_dropped(transaction, plan->selection, stream->id,
					 stream->dropped));
	if (stream->runs->len == 0 && stream->dropped->len == 0)
		return NULL;
	number_events(work);
	plan->unknown_tails += stream->tail_unknown;
	return NULL;
}

static struct error *read_catalog(Catalog *catalog, struct query_plan *plan)
{
	g_autoptr(Transaction) transaction = NULL;
	g_autoptr(GHashTable) objects = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) event_indices =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GHashTable) documents =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, document_free);
	g_autoptr(GHashTable) asked = g_hash_table_new(g_int64_hash, g_int64_equal);
	g_autoptr(GHashTable) event_keys =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	g_autofree char *asked_key =
		plan->selection->event ? event_canonical_name(plan->selection->event) : NULL;
	struct planning work = { plan,  objects,    event_indices, documents,
				 asked, event_keys, asked_key };

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(expiry_describe(transaction, plan->selection, &plan->expiry));
	TRY(list_streams(transaction, &work));
	TRY(list_runs(transaction, &work));
	for (unsigned i = 0; i < plan->streams->len; i++) {
		work.stream = g_ptr_array_index(plan->streams, i);
		TRY(plan_stream(transaction, &work));
	}
	plan_sum_dropped(plan);
	TRY(overlaps_find(plan));
	return list_tombstones(transaction, plan);
}

struct error *query_plan_make(struct service *service, const struct selection *selection,
			      struct query_plan **out)
{
	g_autoptr(QueryPlan) plan = g_new0(struct query_plan, 1);

	plan->selection = selection;
	plan->selected_event = selection->event ? NO_EVENT : ALL_EVENTS;
	plan->budget = store_new_budget(service->store);
	plan->slips = slips_new(selection);
	plan->streams = g_ptr_array_new_with_free_func(plan_stream_free);
	plan->objects = g_ptr_array_new();
	plan->events = g_array_new(false, false, sizeof(struct plan_event));
	g_array_set_clear_func(plan->events, plan_event_clear);

	plan->pins = pins_begin_lookup(store_pins(service->store));
	struct error *err = read_catalog(service->catalog, plan);
	pins_end_lookup(plan->pins);
	TRY(err);
	*out = g_steal_pointer(&plan);
	return NULL;
}

int plan_selected_event(const struct query_plan *plan)
{
	return plan->selected_event;
}

const char *plan_stream_value(const struct plan_stream *stream, const char *key)
{
	return stream_label(stream->host, stream->labels, key)
		       ?: g_str_equal(key, STREAM_ID_KEY) ? stream->name
							  : "";
}
