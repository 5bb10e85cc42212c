#include "collector/query/plan.h"

#include "collector/catalog/objects.h"
#include "collector/catalog/streams.h"
#include "collector/query/events.h"
#include "collector/query/gaps.h"
#include "collector/query/overlap.h"
#include "collector/query/warnings.h"
#include "collector/store/stored_object.h"

enum {
	STREAM_MEMORY = 2048,
	OBJECT_MEMORY = 256,
};

struct planner {
	struct query_plan *plan;
	GHashTable *objects;       /* by name */
	GHashTable *event_indices; /* + 1, by a key that tells events apart */
	GHashTable *documents;     /* parsed JSON by its text: streams mostly repeat theirs */
	GHashTable *identities;    /* of each of the documents that lists events */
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
	warning_checker_free(plan->checker);
	g_ptr_array_unref(plan->objects);
	g_ptr_array_unref(plan->streams);
	g_array_unref(plan->events);
	budget_free(plan->budget);
	expiry_free(plan->expiry);
	g_free(plan);
}

static void document_free(void *document)
{
	json_decref(document);
}

static json_t *parse_document(struct planner *work, const char *text)
{
	json_t *document = g_hash_table_lookup(work->documents, text);

	if (!document) {
		document = json_loads(text, 0, NULL) ?: json_null();
		g_hash_table_insert(work->documents, g_strdup(text), document);
	}
	return document;
}

static struct error *take_stream(void *context, const struct stream_summary *row)
{
	struct planner *work = context;
	json_t *labels = parse_document(work, row->labels);
	struct stream_fields fields = { row->host, row->name, labels };

	warning_checker_add_stream(work->plan->checker, &fields);
	if (!selection_takes_stream(work->plan->selection, &fields))
		return NULL;

	struct plan_stream stream = {
		.id = row->id,
		.name = g_strdup(row->name),
		.host = g_strdup(row->host),
		.labels = json_incref(labels),
		.described_events = json_incref(parse_document(work, row->events)),
		.origin_ns = row->origin_wall_ns,
		.has_gaps = row->missing_chunks > 0,
		.has_tombstones = row->dropped_chunks > 0,
		.tail_unknown = !row->has_ended,
		.expired_sequence = row->expired_sequence,
		.boot_id = g_strdup(row->boot_id),
		.start_perf_ns = row->origin_perf_ns,
		.end_perf_ns = row->end_perf_ns,
		.dropped = g_array_new(false, true, sizeof(struct event_counts)),
		.runs = g_array_new(false, false, sizeof(struct plan_run)),
		.start_ns = INT64_MAX,
		.end_ns = INT64_MIN,
	};
	if (row->target)
		stream.described_target = json_loads(row->target, 0, NULL);
	stream.target = stream_target_unpack(stream.described_target);
	g_ptr_array_add(work->plan->streams, g_memdup2(&stream, sizeof(stream)));
	return budget_charge(work->plan->budget, STREAM_MEMORY);
}

static struct plan_object *find_object(struct planner *work, const char *name, bool is_pack)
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

static struct error *take_run(void *context, const struct run_address *row)
{
	struct planner *work = context;
	struct plan_stream *stream = work->plan->streams->pdata[row->stream_index];
	unsigned known = work->plan->objects->len;
	struct plan_run run = {
		.stream = stream,
		.object = find_object(work, row->object, row->in_pack),
		.position = row->position,
		.size = row->size,
		.start_ns = row->start_ns,
		.end_ns = row->end_ns,
		.digest = row->digest,
	};

	g_array_append_val(stream->runs, run);
	stream->start_ns = MIN(stream->start_ns, run.start_ns);
	stream->end_ns = MAX(stream->end_ns, run.end_ns);
	return budget_charge(work->plan->budget,
			     2 * sizeof(run) +
				     (work->plan->objects->len > known ? OBJECT_MEMORY : 0));
}

static struct error *list_runs(Transaction *transaction, struct planner *work)
{
	const GPtrArray *streams = work->plan->streams;
	const struct selection *selection = work->plan->selection;
	g_autofree int64_t *ids = g_new(int64_t, streams->len);

	for (unsigned i = 0; i < streams->len; i++)
		ids[i] = ((const struct plan_stream *)streams->pdata[i])->id;
	return catalog_list_runs_of_streams(transaction, ids, streams->len, selection->from_ns,
					    selection->to_ns, take_run, work);
}

static void name_event(struct plan_event *event, const char *unique_name, size_t rank_length)
{
	plan_event_clear(event);
	event->unique_name = g_strdup(unique_name);
	event->name =
		g_strndup(unique_name, strlen(unique_name) - MIN(rank_length, strlen(unique_name)));
}

static uint32_t find_event(struct planner *work, json_t *described,
			   const struct event_identity *own)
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

static void number_events(struct planner *work)
{
	struct plan_stream *stream = work->stream;
	const GArray *identities = g_hash_table_lookup(work->identities, stream->described_events);

	if (!identities) {
		identities = event_identities_of_json(stream->described_events,
						      work->plan->selection->event);
		g_hash_table_insert(work->identities, stream->described_events, (void *)identities);
	}
	stream->event_count = json_array_size(stream->described_events);
	stream->events = g_new(uint32_t, stream->event_count);
	for (uint32_t i = 0; i < stream->event_count; i++)
		stream->events[i] = find_event(work, json_array_get(stream->described_events, i),
					       event_identity_at(identities, i));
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
			TRY(gaps_list_dropped(transaction, plan->selection, stream->id,
					      plan->budget, &stream->tombstones));
	}
	return NULL;
}

static struct error *plan_stream(Transaction *transaction, struct planner *work)
{
	struct query_plan *plan = work->plan;
	struct plan_stream *stream = work->stream;

	for (unsigned i = 0; i < stream->runs->len; i++) {
		struct plan_run *run = &g_array_index(stream->runs, struct plan_run, i);
		g_ptr_array_add(run->object->runs, run);
	}
	if (stream->has_gaps)
		TRY(gaps_count_missing(transaction, plan->selection, stream->id,
				       stream->expired_sequence, &stream->missing_chunks));
	plan->missing_chunks += stream->missing_chunks;
	if (stream->has_tombstones)
		TRY(gaps_sum_dropped(transaction, plan->selection, stream->id, stream->dropped));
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
	g_autoptr(GHashTable) identities =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	g_autofree char *asked_key =
		plan->selection->event ? event_canonical_name(plan->selection->event) : NULL;
	struct planner work = { plan, objects, event_indices, documents, identities, asked_key };

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(expiry_find(transaction, plan->selection, &plan->expiry));
	TRY(catalog_list_streams(transaction, plan->selection->from_ns, plan->selection->to_ns,
				 take_stream, &work));
	TRY(list_runs(transaction, &work));
	for (unsigned i = 0; i < plan->streams->len; i++) {
		work.stream = g_ptr_array_index(plan->streams, i);
		TRY(plan_stream(transaction, &work));
	}
	plan_sum_dropped(plan);
	TRY(overlaps_find(plan));
	return list_tombstones(transaction, plan);
}

struct error *query_plan_make(struct query_context context, const struct selection *selection,
			      struct query_plan **out)
{
	g_autoptr(QueryPlan) plan = g_new0(struct query_plan, 1);

	plan->context = context;
	plan->selection = selection;
	plan->selected_event = selection->event ? NO_EVENT : ALL_EVENTS;
	plan->budget = query_context_new_budget(context);
	plan->checker = warning_checker_new(selection);
	plan->streams = g_ptr_array_new_with_free_func(plan_stream_free);
	plan->objects = g_ptr_array_new();
	plan->events = g_array_new(false, false, sizeof(struct plan_event));
	g_array_set_clear_func(plan->events, plan_event_clear);

	plan->pins = pins_begin_lookup(store_pins(context.store));
	struct error *err = read_catalog(context.catalog, plan);
	pins_end_lookup(plan->pins);
	TRY(err);
	*out = g_steal_pointer(&plan);
	return NULL;
}

const char *plan_stream_value(const struct plan_stream *stream, const char *key)
{
	struct stream_fields fields = { stream->host, stream->name, stream->labels };

	return key_value_of_stream(&fields, key) ?: "";
}

enum sample_key plan_find_frame_key(const struct query_plan *plan, const char *name)
{
	enum sample_key key = sample_key_find(name, KEY_OF_FRAME);

	for (unsigned i = 0; key == SAMPLE_KEY_LANGUAGE && i < plan->streams->len; i++) {
		if (labels_override_language(
			    ((struct plan_stream *)plan->streams->pdata[i])->labels))
			return SAMPLE_KEY_NONE;
	}
	return key;
}

struct error *plan_run_decode(const struct plan_run *run, Objects *objects, Decoder *decoder,
			      struct block **out)
{
	g_autoptr(GByteArray) file = g_byte_array_new();
	g_autoptr(Block) block = block_new();

	TRY(stored_object_read_chunk(objects, run->object->name, run->position, run->size,
				     run->digest, file));
	TRY(decoder_add(decoder, span_of_array(file), run->start_ns, run->end_ns, block));
	*out = g_steal_pointer(&block);
	return NULL;
}

void plan_span(const struct query_plan *plan, int64_t *first_ns, int64_t *last_ns)
{
	*first_ns = INT64_MAX;
	*last_ns = INT64_MIN;
	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);
		*first_ns = MIN(*first_ns, stream->start_ns);
		*last_ns = MAX(*last_ns, stream->end_ns);
	}
}
