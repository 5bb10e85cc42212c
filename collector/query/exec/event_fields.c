#include "collector/query/exec/event_fields.h"

#include "collector/query/exec/run_set.h"
#include "collector/query/exec/scope_scan.h"
#include "collector/segment/rebuilder.h"
#include "collector/store/stored_object.h"
#include "shared/perf/trace_format.h"
#include "shared/units.h"

enum {
	/* How many streams a list reads: in all, and of those that have the same events. */
	LISTED_STREAMS_MAX = 64,
	LISTED_ALIKE_MAX = 4,
	KEYS_MAX = 4096,
	KEYS_SHOWN = 40,
};

typedef struct field_search {
	const struct query_plan *plan;
	int event;          /* or ALL_EVENTS */
	GHashTable *events; /* for each key, the first of the plan's events that has it */
	GPtrArray *keys;    /* the same keys, in the order of their formats */
} FieldSearch;

static FieldSearch field_search_new(const struct query_plan *plan, int event)
{
	return (FieldSearch){ plan, event, g_hash_table_new(g_str_hash, g_str_equal),
			      g_ptr_array_new_with_free_func(g_free) };
}

static void field_search_clear(FieldSearch *search)
{
	g_hash_table_unref(search->events);
	g_ptr_array_unref(search->keys);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FieldSearch, field_search_clear)

/* name= can hide what an event is, so only those that surely have no fields are passed over. */
static bool may_have_fields(const FieldSearch *search, uint32_t index)
{
	const struct plan_event *event = plan_event_at(search->plan, index);
	enum quantity quantity = event_quantity(event->name);

	return (search->event == ALL_EVENTS || search->event == (int)index) && !event->internal &&
	       quantity != QUANTITY_CPU_NS && quantity != QUANTITY_CYCLES &&
	       !event_has_waits(event->name);
}

/* One of the stream's runs that has chunks, or NULL if there is none or no need to read one. */
static const struct plan_run *choose_run(const FieldSearch *search,
					 const struct plan_stream *stream)
{
	bool wanted = false;

	for (uint32_t i = 0; i < stream->event_count; i++)
		wanted |= may_have_fields(search, stream->events[i]);
	for (unsigned i = stream->runs->len; wanted && i-- > 0;) {
		const struct plan_run *run = &g_array_index(stream->runs, struct plan_run, i);

		if (!run->object->is_sums)
			return run;
	}
	return NULL;
}

static struct error *read_from_segment(const struct query_plan *plan, const struct plan_run *run,
				       struct segment_reader *reader, struct chunk **chunk)
{
	Objects *objects = pin_table_objects(store_pins(plan->context.store));
	struct plan_object segment = *run->object;
	g_autoptr(RunSet) set = NULL;
	g_autoptr(RunIndex) index = run_index_new();
	g_autoptr(Block) block = block_new();

	segment.needs_strings = false;
	TRY(run_set_open_segment(objects, plan->budget, &segment, false, reader, &set));

	struct block_bounds bounds = run_set_bounds(set, run->stream);
	reader->file = set->file;
	TRY(segment_read_index(reader, run->position, run->size, &bounds, index));
	if (index->blocks->len)
		TRY(segment_read_block(reader,
				       &g_array_index(index->blocks, struct block_extent, 0),
				       BLOCK_RECORDS, &bounds, block));
	if (!block->chunks->len)
		return segment_malformed("a run's index");

	g_autoptr(Rebuilder) rebuilder = rebuilder_new(NULL, block);
	return rebuilder_next(rebuilder, NULL, chunk);
}

static struct error *read_from_pack(const struct query_plan *plan, const struct plan_run *run,
				    struct chunk **chunk)
{
	g_autoptr(GByteArray) file = g_byte_array_new();

	TRY(stored_object_read_chunk(pin_table_objects(store_pins(plan->context.store)),
				     run->object->name, run->position, run->size, run->digest,
				     file));
	return chunk_open(span_of_array(file), chunk);
}

static void add_fields(FieldSearch *search, const struct event *event, uint32_t index)
{
	g_autoptr(TraceFormat) format = trace_format_parse(&event->tracepoint);

	for (unsigned i = 0; i < format->fields->len && search->keys->len < KEYS_MAX; i++) {
		g_autofree char *key =
			g_strconcat(FIELD_KEY_PREFIX, trace_format_at(format, i)->name, NULL);

		if (g_hash_table_contains(search->events, key))
			continue;
		g_hash_table_insert(search->events, key, GUINT_TO_POINTER(index));
		g_ptr_array_add(search->keys, g_steal_pointer(&key));
	}
}

/* Damage is the scan's to report. */
static struct error *read_fields(FieldSearch *search, const struct plan_run *run)
{
	struct segment_reader reader = segment_reader_new();
	g_autoptr(Chunk) chunk = NULL;
	g_autoptr(Error) err = run->object->is_pack
				       ? read_from_pack(search->plan, run, &chunk)
				       : read_from_segment(search->plan, run, &reader, &chunk);

	segment_reader_clear(&reader);
	if (!chunk)
		return err && err->code == ERROR_DAMAGED ? NULL : g_steal_pointer(&err);
	for (uint32_t i = 0; i < MIN(event_table_count(chunk->events), run->stream->event_count);
	     i++) {
		if (may_have_fields(search, run->stream->events[i]))
			add_fields(search, event_table_at(chunk->events, i),
				   run->stream->events[i]);
	}
	return budget_check(search->plan->budget);
}

/* Reads streams until one has the field. Hosts with other kernels may differ. */
static struct error *seek_field(FieldSearch *search, const char *key, unsigned *next_stream)
{
	const GPtrArray *streams = search->plan->streams;

	while (*next_stream < streams->len && !g_hash_table_contains(search->events, key)) {
		const struct plan_run *run = choose_run(search, streams->pdata[(*next_stream)++]);

		if (run)
			TRY(read_fields(search, run));
	}
	return NULL;
}

struct error *event_fields_choose_event(const struct query_plan *plan, const struct filter *filter,
					int *event)
{
	const char *key = filter->selection->weight ?: filter->field_keys[0];
	g_auto(FieldSearch) search = field_search_new(plan, ALL_EVENTS);
	unsigned next_stream = 0;
	void *found = NULL;

	if (!key || *event != ALL_EVENTS)
		return NULL;
	TRY(seek_field(&search, key, &next_stream));
	if (g_hash_table_lookup_extended(search.events, key, NULL, &found))
		*event = GPOINTER_TO_INT(found);
	return NULL;
}

static bool is_common(const char *key)
{
	return g_str_has_prefix(key, FIELD_KEY_PREFIX TRACE_COMMON_PREFIX);
}

static char *describe_absent(const FieldSearch *search, const char *key)
{
	GString *text = g_string_new(NULL);
	unsigned shown = 0;

	if (search->event >= 0)
		g_string_printf(text, "'%s' has no %.100s",
				plan_event_at(search->plan, search->event)->unique_name, key);
	else
		g_string_printf(text, "no event of the selection has %.100s", key);
	for (unsigned i = 0; i < search->keys->len && shown <= KEYS_SHOWN; i++) {
		if (is_common(search->keys->pdata[i]))
			continue;
		g_string_append_printf(text, "%s %s", shown ? "," : ": the fields are",
				       shown < KEYS_SHOWN ? (char *)search->keys->pdata[i]
							  : "and more, which labels lists");
		shown++;
	}
	if (!shown)
		g_string_append(text,
				": fields belong to tracepoints, and to probes with arguments");
	return g_string_free(text, false);
}

static bool has_runs(const struct query_plan *plan)
{
	for (unsigned i = 0; i < plan->streams->len; i++) {
		if (((const struct plan_stream *)plan->streams->pdata[i])->runs->len)
			return true;
	}
	return false;
}

struct error *event_fields_check(const struct query_plan *plan, const struct filter *filter,
				 GPtrArray *warnings)
{
	g_auto(FieldSearch) search = field_search_new(plan, filter->event);
	const char *weight = filter->selection->weight;
	unsigned next_stream = 0;

	/* An empty selection has its own warnings. */
	if (filter->event == NO_EVENT || !has_runs(plan))
		return NULL;
	for (unsigned i = 0; i < filter->field_key_count; i++) {
		const char *key = filter->field_keys[i];

		if (plan_has_label(plan, key))
			continue;
		TRY(seek_field(&search, key, &next_stream));
		if (!g_hash_table_contains(search.events, key))
			g_ptr_array_add(warnings, describe_absent(&search, key));
	}
	if (!weight)
		return NULL;
	TRY(seek_field(&search, weight, &next_stream));
	if (g_hash_table_contains(search.events, weight))
		return NULL;

	g_autofree char *reason = describe_absent(&search, weight);
	return error_new(ERROR_USAGE, "weight: %s", reason);
}

static struct error *list_from_runs(const struct query_plan *plan, GHashTable *keys)
{
	g_auto(FieldSearch) search = field_search_new(plan, plan->selected_event);
	g_autoptr(GHashTable) alike = g_hash_table_new(NULL, NULL);
	unsigned read = 0;

	for (unsigned i = 0; i < plan->streams->len && read < LISTED_STREAMS_MAX; i++) {
		const struct plan_stream *stream = plan->streams->pdata[i];
		const struct plan_run *run = choose_run(&search, stream);
		unsigned count =
			GPOINTER_TO_UINT(g_hash_table_lookup(alike, stream->described_events));

		if (!run || count == LISTED_ALIKE_MAX)
			continue;
		g_hash_table_insert(alike, stream->described_events, GUINT_TO_POINTER(count + 1));
		read++;
		TRY(read_fields(&search, run));
	}
	for (unsigned i = 0; i < search.keys->len; i++) {
		if (!is_common(search.keys->pdata[i]))
			g_hash_table_add(keys, g_strdup(search.keys->pdata[i]));
	}
	return NULL;
}

/* When the last stream ends that may have fields, or INT64_MIN. */
static int64_t find_last_end(const struct query_plan *plan)
{
	FieldSearch search = { plan, plan->selected_event };
	int64_t end_ns = INT64_MIN;

	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = plan->streams->pdata[i];

		for (uint32_t event = 0; event < stream->event_count; event++) {
			if (may_have_fields(&search, stream->events[event]))
				end_ns = MAX(end_ns, stream->end_ns);
		}
	}
	return MIN(end_ns, plan->selection->to_ns);
}

/* Rollup files have no formats, and a plan of all runs of a long time would be dear. */
struct error *event_fields_list(const struct query_plan *plan, GHashTable *keys)
{
	int64_t end_ns = find_last_end(plan);

	TRY(list_from_runs(plan, keys));
	if (!plan->days->len || end_ns < INT64_MIN + NS_PER_DAY)
		return NULL;

	g_autoptr(Selection) last_day = selection_copy(plan->selection);
	g_autoptr(QueryPlan) runs = NULL;
	last_day->from_ns = MAX(last_day->from_ns, end_ns - NS_PER_DAY);
	last_day->to_ns = MIN(last_day->to_ns - 1, end_ns) + 1;

	struct plan_needs needs = { .single_samples = true };
	TRY(scope_find_presence(plan->context, last_day, needs, NULL));
	TRY(query_plan_make_for(plan->context, last_day, needs, &runs));
	return list_from_runs(runs, keys);
}
