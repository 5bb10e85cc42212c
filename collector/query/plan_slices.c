/* Reads the indexes of a plan's slices, and adds their selected series to the plan as streams. */
#include "collector/catalog/rollups.h"
#include "collector/query/planner_private.h"
#include "collector/store/stored_object.h"

/* What is known of a file's series. Each is matched against the selection when it is first met. */
struct file_reader {
	Planner *work;
	GHashTable
		*by_texts; /* the series of all files so far; NULL for one that is not selected */
	struct segment_reader reader;
	SeriesList *list;
	struct known_series {
		bool is_known;
		bool lacks_scope; /* it is left out only because it has no samples of the scope */
		struct plan_stream *stream;
	} * known;
};

void plan_slice_free(void *data)
{
	struct plan_slice *slice = data;

	slice_index_free(slice->index);
	g_clear_pointer(&slice->members, g_array_unref);
	g_free(slice->shares);
	g_free(slice);
}

struct error *planner_list_slices(Planner *work)
{
	for (unsigned i = 0; i < work->slices->len; i++) {
		const struct slice_address *row =
			&g_array_index(work->slices, struct slice_address, i);
		struct plan_slice slice = { *plan_find_day(work->plan, row->day),
					    { row->position, row->size } };
		struct plan_object *file = NULL;

		if (!slice.day.hours)
			continue;
		TRY(planner_find_object(work, row->object, LEVEL_ROLLUPS, &file));
		g_ptr_array_add(file->slices, g_memdup2(&slice, sizeof(slice)));
	}
	return NULL;
}

static bool may_take_series(const struct selection *selection, const struct series *series)
{
	g_autoptr(json_t) labels = json_loads(series->labels, 0, NULL);

	return selection_may_take_stream(selection,
					 &(struct stream_fields){ series->host, NULL, labels });
}

static struct error *find_stream(struct file_reader *file, uint32_t number,
				 struct plan_stream **stream)
{
	const struct selection *selection = file->work->plan->selection;
	struct known_series *known = &file->known[number];

	if (!known->is_known) {
		const struct series *series =
			&g_array_index(file->list->series, struct series, number);
		g_autofree char *key =
			g_strconcat(series->events, "\n", series->labels, "\n", series->host, NULL);

		if (!g_hash_table_lookup_extended(file->by_texts, key, NULL,
						  (void **)&known->stream)) {
			TRY(planner_add_stream(file->work, NULL, series, &known->stream));
			g_hash_table_insert(file->by_texts, g_steal_pointer(&key), known->stream);
		}
		known->is_known = true;
		known->lacks_scope =
			!known->stream && selection->presence && may_take_series(selection, series);
	}
	*stream = known->stream;
	return NULL;
}

/* Narrows each member's span to the hours that the plan takes. */
static struct error *narrow_spans(struct file_reader *file, struct plan_slice *slice)
{
	g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct member_hour));

	TRY(rollup_file_read_spans(&file->reader, slice->day.day, slice->index, rows));
	for (unsigned i = 0; i < slice->index->members->len; i++)
		slice_member_at(slice->index, i)->span = EMPTY_SERIES_SPAN;
	for (unsigned i = 0; i < rows->len; i++) {
		const struct member_hour *row = &g_array_index(rows, struct member_hour, i);

		if (slice->day.hours >> row->hour & 1)
			series_span_add(&slice_member_at(slice->index, row->member)->span,
					&row->span);
	}
	return NULL;
}

static struct error *take_member(struct file_reader *file, struct plan_slice *slice,
				 uint32_t number)
{
	const struct slice_member *member = slice_member_at(slice->index, number);
	struct plan_stream *stream = NULL;

	if (member->span.start_ns > member->span.end_ns)
		return NULL;
	TRY(find_stream(file, member->series, &stream));
	if (stream && plan_labels_change_in_day(file->work->plan, stream->host, slice->day.day))
		stream = NULL;
	if (!stream) {
		enum cohort_share share =
			file->known[member->series].lacks_scope ? COHORT_ALL_OF_SCOPE : COHORT_PART;

		slice->shares[member->cohort] = MAX(slice->shares[member->cohort], share);
		return NULL;
	}
	stream->start_ns = MIN(stream->start_ns, member->span.start_ns);
	stream->end_ns = MAX(stream->end_ns, member->span.end_ns);
	stream->origin_ns = MIN(stream->origin_ns, member->span.first_origin_ns);
	stream->last_origin_ns = MAX(stream->last_origin_ns, member->span.last_origin_ns);

	struct plan_member taken = { stream, member->cell, number, member->cohort };
	g_array_append_val(slice->members, taken);
	return NULL;
}

static struct error *read_slice(struct file_reader *file, struct plan_slice *slice)
{
	struct slice_index *index = slice->index = slice_index_new();

	slice->members = g_array_new(false, false, sizeof(struct plan_member));
	TRY(rollup_file_read_slice(&file->reader, slice->day.day, slice->extent,
				   file->list->series->len, index));
	if (slice->day.hours != ALL_HOURS)
		TRY(narrow_spans(file, slice));
	slice->member_count = index->members->len;
	slice->shares = g_new0(enum cohort_share, index->cohorts->len);
	for (unsigned i = 0; i < index->members->len; i++)
		TRY(take_member(file, slice, i));

	/* The plan's memory follows what it selects. */
	g_array_unref(index->members);
	index->members = g_array_new(false, false, sizeof(struct slice_member));
	return plan_charge(file->work->plan,
			   2 * (slice->members->len * sizeof(struct plan_member) +
				(index->hour_cells->len + index->service_hour_cells->len) *
					sizeof(struct hour_cell) +
				sizeof(*slice)));
}

static struct error *read_file(Planner *work, GHashTable *by_texts,
			       const struct plan_object *object)
{
	g_auto(SegmentReader) reader = segment_reader_new();
	g_autoptr(ObjectFile) opened = NULL;
	g_autoptr(SeriesList) list = NULL;

	TRY(stored_object_open(pin_table_objects(store_pins(work->plan->context.store)),
			       object->name, &opened));
	reader.file = opened;
	TRY(rollup_file_read_series(&reader, &list));

	g_autofree struct known_series *known = g_new0(struct known_series, list->series->len);
	struct file_reader file = { work, by_texts, reader, list, known };
	for (unsigned i = 0; i < object->slices->len; i++)
		TRY(read_slice(&file, object->slices->pdata[i]));
	return NULL;
}

struct error *planner_read_slices(Planner *work)
{
	g_autoptr(GHashTable) by_texts =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (unsigned i = 0; i < work->plan->objects->len; i++) {
		const struct plan_object *object = work->plan->objects->pdata[i];
		struct error *err = object->slices ? read_file(work, by_texts, object) : NULL;

		if (err && err->code == ERROR_DAMAGED)
			work->damaged = object->name;
		TRY(err);
	}
	return NULL;
}
