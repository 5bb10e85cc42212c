#include "collector/query/plan.h"

#include "collector/catalog/rollups.h"
#include "collector/query/gaps.h"
#include "collector/query/overlap.h"
#include "collector/query/planner_private.h"
#include "collector/query/warnings.h"
#include "collector/store/stored_object.h"
#include "shared/log.h"

enum {
	OBJECT_MEMORY = 384
};

static void plan_object_free(void *data)
{
	struct plan_object *object = data;

	g_ptr_array_unref(object->runs);
	g_clear_pointer(&object->slices, g_ptr_array_unref);
	g_clear_pointer(&object->times, g_array_unref);
	g_free(object->name);
	g_free(object);
}

static void plan_clear(struct query_plan *plan)
{
	if (!plan->streams)
		return;
	g_ptr_array_unref(plan->objects);
	pins_free(plan->pins);
	warning_checker_free(plan->checker);
	g_ptr_array_unref(plan->streams);
	g_array_unref(plan->events);
	g_array_unref(plan->days);
	g_array_unref(plan->times);
	g_string_chunk_free(plan->texts);
	expiry_free(plan->expiry);
	pods_free(plan->pods);
	g_hash_table_unref(plan->label_changes);
	g_ptr_array_unref(plan->run_times);
	budget_release(plan->budget, (int64_t)plan->charged);
}

/* All but the context, the selection, the budget and the pod_keys start anew. */
static void plan_reset(struct query_plan *plan, struct plan_needs needs)
{
	const struct selection *selection = plan->selection;

	plan_clear(plan);
	*plan = (struct query_plan){
		.context = plan->context,
		.selection = selection,
		.budget = plan->budget,
		.needs = needs,
		.selected_event = selection->event ? NO_EVENT : ALL_EVENTS,
		.checker = warning_checker_new(selection),
		.texts = g_string_chunk_new(1 << 14),
		.streams = g_ptr_array_new_with_free_func(plan_stream_free),
		.objects = g_ptr_array_new_with_free_func(plan_object_free),
		.events = g_array_new(false, false, sizeof(struct plan_event)),
		.days = g_array_new(false, false, sizeof(struct plan_day)),
		.times = time_set_new(),
		.pod_keys = plan->pod_keys,
		.label_changes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL,
						       (GDestroyNotify)g_array_unref),
		.run_times = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref),
	};
	g_array_set_clear_func(plan->events, plan_event_clear);
}

void query_plan_free(struct query_plan *plan)
{
	if (!plan)
		return;
	plan_clear(plan);
	budget_free(plan->budget);
	g_strfreev(plan->pod_keys);
	g_free(plan);
}

struct error *plan_charge(struct query_plan *plan, size_t bytes)
{
	return budget_track(plan->budget, &plan->charged, plan->charged + bytes);
}

struct error *planner_find_object(Planner *work, const char *name, enum object_level level,
				  struct plan_object **out)
{
	struct plan_object *object = *out = g_hash_table_lookup(work->objects, name);

	if (object)
		return NULL;
	object = *out = g_new(struct plan_object, 1);
	*object = (struct plan_object){
		.name = g_strdup(name),
		.is_pack = level == LEVEL_PACK,
		.is_sums = level == LEVEL_SUMS,
		.runs = g_ptr_array_new(),
		.slices = level_is_rollups(level) ? g_ptr_array_new_with_free_func(plan_slice_free)
						  : NULL,
	};
	pins_add(work->plan->pins, name);
	g_ptr_array_add(work->plan->objects, object);
	g_hash_table_insert(work->objects, object->name, object);
	return plan_charge(work->plan, OBJECT_MEMORY);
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

static void planner_clear(Planner *work)
{
	transaction_free(work->transaction);
	g_hash_table_unref(work->objects);
	g_hash_table_unref(work->documents);
	g_hash_table_unref(work->streams);
	g_array_unref(work->slices);
	g_array_unref(work->unrolled_runs);
	g_array_unref(work->unrolled_days);
	g_array_unref(work->tombstone_spans);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Planner, planner_clear)

static struct error *find_objects(Planner *work)
{
	struct query_plan *plan = work->plan;

	TRY(transaction_begin(plan->context.catalog, TRANSACTION_READ, &work->transaction));
	TRY(expiry_find(work->transaction, plan->selection, &plan->expiry));
	plan->expiry->needs_samples = plan->needs.single_samples;
	TRY(planner_choose_hours(work));
	TRY(plan_list_label_changes(plan, work->transaction));
	TRY(planner_list_runs(work));
	return planner_list_slices(work);
}

/* Sets *damaged to the name of a rollup file that is at fault. */
static struct error *try_to_plan(struct query_plan *plan, const char **damaged)
{
	g_auto(Planner) work = {
		.plan = plan,
		.objects = g_hash_table_new(g_str_hash, g_str_equal),
		.documents = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.streams = g_hash_table_new(g_int64_hash, g_int64_equal),
		.slices = g_array_new(false, false, sizeof(struct slice_address)),
		.unrolled_runs = g_array_new(false, false, sizeof(struct run_address)),
		.unrolled_days = segment_days_new(),
		.tombstone_spans = g_array_new(false, false, sizeof(struct stream_span)),
	};

	plan->pins = pins_begin_lookup(store_pins(plan->context.store));
	struct error *err = find_objects(&work);
	pins_end_lookup(plan->pins);

	err = err ?: planner_read_slices(&work);
	*damaged = work.damaged;
	TRY(err);
	TRY(planner_finish_streams(&work));
	TRY(plan_attach_pods(plan, work.transaction));
	TRY(overlaps_find(plan));
	return list_tombstones(work.transaction, plan);
}

struct error *plan_give_up_rollups(const struct query_plan *plan, const char *name,
				   const char *reason)
{
	g_autoptr(Transaction) transaction = NULL;

	objects_evict(store_objects(plan->context.store), name);
	log_warning("%s is damaged, and is made anew from the segments: %s", name, reason);
	TRY(transaction_begin(plan->context.catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_make_file_stale(transaction, name));
	return transaction_commit(transaction);
}

struct error *query_plan_remake(struct query_plan *plan, struct plan_needs needs)
{
	const char *damaged = NULL;

	plan_reset(plan, needs);

	g_autoptr(Error) err = try_to_plan(plan, &damaged);
	if (damaged)
		log_as_warning(plan_give_up_rollups(plan, damaged, err->message));
	else if (err || !plan_misplaces_waits(plan, &needs))
		return g_steal_pointer(&err);
	needs.runs = true;
	plan_reset(plan, needs);
	return try_to_plan(plan, &damaged);
}

struct error *query_plan_make_for(struct query_context context, const struct selection *selection,
				  struct plan_needs needs, struct query_plan **out)
{
	g_autoptr(QueryPlan) plan = g_new0(struct query_plan, 1);

	plan->context = context;
	plan->selection = selection;
	plan->budget = query_context_new_budget(context);
	plan_start_pod_keys(plan);
	TRY(query_plan_remake(plan, needs));
	*out = g_steal_pointer(&plan);
	return NULL;
}

bool plan_meets(const struct query_plan *plan, const struct plan_needs *needs)
{
	for (unsigned i = 0; needs->single_samples && i < plan->objects->len; i++) {
		if (((const struct plan_object *)plan->objects->pdata[i])->is_sums)
			return false;
	}
	for (unsigned i = 0; i < plan->days->len; i++) {
		if (plan_usable_hours(plan, needs, *plan_day_at(plan, i)) !=
		    plan_day_at(plan, i)->hours)
			return false;
	}
	return !plan_misplaces_waits(plan, needs);
}

struct tail_count {
	const struct selection *selection;
	uint64_t *count;
};

static struct error *count_tail(void *context, const struct stream_summary *row)
{
	const struct tail_count *tails = context;
	g_autoptr(json_t) labels =
		tails->selection->matchers->len ? json_loads(row->labels, 0, NULL) : NULL;
	g_autoptr(json_t) events =
		tails->selection->presence ? json_loads(row->events, 0, NULL) : NULL;

	*tails->count += selection_takes_stream(
		tails->selection, &(struct stream_fields){ row->host, row->name, labels, events });
	return NULL;
}

struct error *plan_count_unknown_tails(const struct query_plan *plan, uint64_t *count)
{
	const struct selection *selection = plan->selection;
	g_autoptr(Transaction) transaction = NULL;

	*count = 0;
	TRY(transaction_begin(plan->context.catalog, TRANSACTION_READ, &transaction));
	return catalog_list_open_streams(transaction, selection->from_ns, selection->to_ns,
					 count_tail, &(struct tail_count){ selection, count });
}

const char *plan_stream_value(const struct plan_stream *stream, const char *key)
{
	struct stream_fields fields = { stream->host, stream->name, stream->labels };

	return key_value_of_stream(&fields, key) ?: "";
}

bool plan_filters_samples(const struct query_plan *plan)
{
	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = plan->streams->pdata[i];

		if (selection_filters_samples_of(plan->selection, stream->labels))
			return true;
	}
	return plan->streams->len == 0 && selection_filters_samples(plan->selection);
}

bool plan_has_label(const struct query_plan *plan, const char *name)
{
	for (unsigned i = 0; i < plan->streams->len; i++) {
		if (json_object_get(((struct plan_stream *)plan->streams->pdata[i])->labels, name))
			return true;
	}
	return false;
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
