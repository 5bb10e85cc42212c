#include "collector/segment/rollup_file.h"

/* Times are stored as their distance from the bounds of their day or hour, which is mostly 0. */
#define SPAN_FIELDS(type)                                                                          \
	FIELD(type, span.start_ns), FIELD(type, span.end_ns),                                      \
		RELATIVE_FIELD(type, span.first_origin_ns), FIELD(type, span.last_origin_ns)
#define CELL_FIELDS(type)                                                                          \
	RELATIVE_FIELD(type, cell.position), FIELD(type, cell.size), FIELD(type, cell.hours_size)

static const struct field member_fields[] = {
	RELATIVE_FIELD(struct slice_member, series),
	RELATIVE_FIELD(struct slice_member, cohort),
	SPAN_FIELDS(struct slice_member),
	CELL_FIELDS(struct slice_member),
	{ 0 },
};

static const struct field cohort_fields[] = {
	CELL_FIELDS(struct slice_cohort),
	FIELD(struct slice_cohort, has_cgroups),
	{ 0 },
};

static const struct field service_fields[] = {
	RELATIVE_FIELD(struct slice_cohort, services.position),
	FIELD(struct slice_cohort, services.size),
	FIELD(struct slice_cohort, services.hours_size),
	{ 0 },
};

static const struct field hour_cell_fields[] = {
	RELATIVE_FIELD(struct hour_cell, cohort),
	RELATIVE_FIELD(struct hour_cell, hour),
	RELATIVE_FIELD(struct hour_cell, position),
	FIELD(struct hour_cell, size),
	{ 0 },
};

static const struct field member_hour_fields[] = {
	RELATIVE_FIELD(struct member_hour, member),
	RELATIVE_FIELD(struct member_hour, hour),
	SPAN_FIELDS(struct member_hour),
	{ 0 },
};

/* The amount is stored as what it has beyond count times a mean, and that mean in a column. */
static const struct field hour_sum_fields[] = {
	RELATIVE_FIELD(struct hour_sum, key.member),
	RELATIVE_FIELD(struct hour_sum, key.hour),
	FIELD(struct hour_sum, key.event),
	FIELD(struct hour_sum, key.comm),
	FIELD(struct hour_sum, key.cgroup),
	FIELD(struct hour_sum, key.stacks_cut),
	FIELD(struct hour_sum, key.idle),
	FIELD(struct hour_sum, key.sideband),
	FIELD(struct hour_sum, count),
	FIELD(struct hour_sum, amount),
	{ 0 },
};

void series_list_free(SeriesList *list)
{
	if (!list)
		return;
	g_byte_array_unref(list->texts);
	g_array_unref(list->series);
	g_free(list);
}

void series_list_write(Codec *codec, GByteArray *out, const GArray *series)
{
	g_autoptr(GByteArray) texts = g_byte_array_new();

	for (unsigned i = 0; i < series->len; i++) {
		put_string(texts, g_array_index(series, struct series, i).host);
		put_string(texts, g_array_index(series, struct series, i).labels);
		put_string(texts, g_array_index(series, struct series, i).events);
	}
	blob_put(codec, out, span_of_array(texts));
}

struct error *rollup_file_read_series(struct segment_reader *reader, SeriesList **out)
{
	g_autoptr(SeriesList) list = g_new(SeriesList, 1);
	struct cursor content;

	*list = (SeriesList){ g_byte_array_new(),
			      g_array_new(false, false, sizeof(struct series)) };
	TRY(segment_read_list(reader, &content));
	TRY(blob_take(reader->codec, &content, list->texts));
	for (struct cursor texts = cursor_over(span_of_array(list->texts)); cursor_left(&texts);) {
		struct series series;

		series.host = cursor_string(&texts);
		series.labels = cursor_string(&texts);
		series.events = cursor_string(&texts);
		if (texts.overrun)
			return segment_malformed("the list of series");
		g_array_append_val(list->series, series);
	}
	*out = g_steal_pointer(&list);
	return NULL;
}

struct slice_index *slice_index_new(void)
{
	struct slice_index *index = g_new0(struct slice_index, 1);

	index->members = g_array_new(false, false, sizeof(struct slice_member));
	index->cohorts = g_array_new(false, false, sizeof(struct slice_cohort));
	index->hour_cells = g_array_new(false, false, sizeof(struct hour_cell));
	index->service_hour_cells = g_array_new(false, false, sizeof(struct hour_cell));
	return index;
}

void slice_index_free(struct slice_index *index)
{
	if (!index)
		return;
	g_array_unref(index->members);
	g_array_unref(index->cohorts);
	g_array_unref(index->hour_cells);
	g_array_unref(index->service_hour_cells);
	g_free(index);
}

static void span_to_stored(struct series_span *span, int64_t start_ns, int64_t length_ns)
{
	span->start_ns -= start_ns;
	span->end_ns = start_ns + (length_ns - 1) - span->end_ns;
	span->last_origin_ns =
		(int64_t)((uint64_t)span->last_origin_ns - (uint64_t)span->first_origin_ns);
}

static bool span_from_stored(struct series_span *span, int64_t start_ns, int64_t length_ns)
{
	if ((uint64_t)span->start_ns >= (uint64_t)length_ns ||
	    (uint64_t)span->end_ns >= (uint64_t)(length_ns - span->start_ns))
		return false;
	span->start_ns += start_ns;
	span->end_ns = start_ns + (length_ns - 1) - span->end_ns;
	span->last_origin_ns =
		(int64_t)((uint64_t)span->last_origin_ns + (uint64_t)span->first_origin_ns);
	return true;
}

void slice_index_write(Codec *codec, GByteArray *out, int64_t day, const struct slice_index *index)
{
	g_autoptr(GArray) members = g_array_copy(index->members);

	for (unsigned i = 0; i < members->len; i++)
		span_to_stored(&g_array_index(members, struct slice_member, i).span,
			       hour_start_ns(day, 0), NS_PER_DAY);
	put_varint(out, index->spans_size);
	put_varint(out, index->overview_size);
	table_put(codec, out, members, member_fields);
	table_put(codec, out, index->cohorts, cohort_fields);
	table_put(codec, out, index->hour_cells, hour_cell_fields);
	if (index->service_hour_cells->len) {
		table_put(codec, out, index->cohorts, service_fields);
		table_put(codec, out, index->service_hour_cells, hour_cell_fields);
	}
}

/* Only an index of a slice with sums by service goes on with their tables. */
static struct error *take_services(Codec *codec, struct cursor *content, struct slice_index *index)
{
	g_autoptr(GArray) rows = g_array_new(false, true, sizeof(struct slice_cohort));

	g_array_set_size(index->service_hour_cells, 0);
	if (cursor_left(content)) {
		TRY(table_take(codec, content, rows, service_fields));
		TRY(table_take(codec, content, index->service_hour_cells, hour_cell_fields));
	}
	g_array_set_size(rows, index->cohorts->len);
	for (unsigned i = 0; i < rows->len; i++)
		slice_cohort_at(index, i)->services =
			g_array_index(rows, struct slice_cohort, i).services;
	return NULL;
}

static struct error *check_hour_cells(const struct slice_index *index, const GArray *cells)
{
	for (unsigned i = 0; i < cells->len; i++) {
		const struct hour_cell *cell = &g_array_index(cells, struct hour_cell, i);

		if (cell->cohort >= index->cohorts->len || cell->hour >= HOURS_PER_DAY)
			return segment_malformed("a cell of a slice");
	}
	return NULL;
}

struct error *rollup_file_read_slice(struct segment_reader *reader, int64_t day,
				     struct cell_extent extent, uint32_t series,
				     struct slice_index *index)
{
	struct cursor content;

	TRY(segment_read_section(reader, extent.position, extent.size, &content));
	index->spans_size = cursor_varint(&content);
	index->overview_size = cursor_varint(&content);
	index->overview_position = extent.position - index->overview_size;
	index->spans_position = index->overview_position - index->spans_size;
	TRY(table_take(reader->codec, &content, index->members, member_fields));
	TRY(table_take(reader->codec, &content, index->cohorts, cohort_fields));
	TRY(table_take(reader->codec, &content, index->hour_cells, hour_cell_fields));
	for (unsigned i = 0; i < index->members->len; i++) {
		struct slice_member *member = slice_member_at(index, i);

		if (member->series >= series || member->cohort >= index->cohorts->len ||
		    !span_from_stored(&member->span, hour_start_ns(day, 0), NS_PER_DAY))
			return segment_malformed("a member of a slice");
	}
	TRY(take_services(reader->codec, &content, index));
	TRY(check_hour_cells(index, index->hour_cells));
	return check_hour_cells(index, index->service_hour_cells);
}

void member_hours_write(Codec *codec, GByteArray *out, int64_t day, const GArray *spans)
{
	g_autoptr(GArray) stored = g_array_copy((GArray *)spans);

	for (unsigned i = 0; i < stored->len; i++) {
		struct member_hour *row = &g_array_index(stored, struct member_hour, i);

		span_to_stored(&row->span, hour_start_ns(day, row->hour), NS_PER_HOUR);
	}
	table_put(codec, out, stored, member_hour_fields);
}

struct error *rollup_file_read_spans(struct segment_reader *reader, int64_t day,
				     const struct slice_index *index, GArray *spans)
{
	struct cursor content;

	TRY(segment_read_section(reader, index->spans_position, index->spans_size, &content));
	TRY(table_take(reader->codec, &content, spans, member_hour_fields));
	for (unsigned i = 0; i < spans->len; i++) {
		struct member_hour *row = &g_array_index(spans, struct member_hour, i);

		if (row->member >= index->members->len || row->hour >= HOURS_PER_DAY ||
		    (i > 0 && row->member < row[-1].member) ||
		    !span_from_stored(&row->span, hour_start_ns(day, row->hour), NS_PER_HOUR))
			return segment_malformed("an hour of a slice");
	}
	return NULL;
}

/* A timer's samples all have one period, so their means cost nothing, and leave no remainder. */
void hour_sums_write(Codec *codec, GByteArray *out, const GArray *sums)
{
	g_autoptr(GArray) stored = g_array_copy((GArray *)sums);
	g_autofree uint64_t *means = g_new0(uint64_t, sums->len);
	uint64_t latest = 0;

	for (unsigned i = 0; i < stored->len; i++) {
		struct hour_sum *sum = &g_array_index(stored, struct hour_sum, i);
		uint64_t mean =
			sum->key.sideband || !sum->count ? latest : sum->amount / sum->count;

		if (!sum->key.sideband)
			sum->amount -= mean * sum->count;
		means[i] = zigzag(mean - latest);
		latest = mean;
	}
	table_put(codec, out, stored, hour_sum_fields);

	uint64_t *values = codec_values(codec, sums->len);
	for (unsigned i = 0; i < sums->len; i++)
		values[i] = means[i];
	column_put(codec, out, sums->len);
}

struct error *rollup_file_read_hours(struct segment_reader *reader, uint64_t position,
				     uint64_t size, uint32_t strings, GArray *sums)
{
	struct cursor content;
	uint64_t *means = NULL;
	uint64_t mean = 0;

	TRY(segment_read_section(reader, position, size, &content));
	TRY(table_take(reader->codec, &content, sums, hour_sum_fields));
	TRY(column_take(reader->codec, &content, sums->len, &means));
	for (unsigned i = 0; i < sums->len; i++) {
		struct hour_sum *sum = &g_array_index(sums, struct hour_sum, i);

		if (sum->key.hour >= HOURS_PER_DAY || sum->key.comm >= strings ||
		    sum->key.cgroup >= strings)
			return segment_malformed("a table of hours");
		mean += unzigzag(means[i]);
		if (!sum->key.sideband)
			sum->amount += mean * sum->count;
	}
	return NULL;
}

static struct error *verify_cell(struct segment_reader *reader, const struct block_bounds *bounds,
				 struct cell_extent cell)
{
	g_autoptr(RunIndex) index = run_index_new();
	g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct stack_sum));
	g_autoptr(GArray) sums = g_array_new(false, false, sizeof(struct hour_sum));

	TRY(segment_read_index(reader, cell.position, cell.size, bounds, index));
	TRY(segment_read_rows(reader, index, bounds, rows));
	return cell.hours_size ? rollup_file_read_hours(reader, cell.position + cell.size,
							cell.hours_size, bounds->strings, sums)
			       : NULL;
}

static struct error *verify_hour_cells(struct segment_reader *reader,
				       const struct block_bounds *bounds, const GArray *cells)
{
	for (unsigned i = 0; i < cells->len; i++) {
		const struct hour_cell *cell = &g_array_index(cells, struct hour_cell, i);

		TRY(verify_cell(reader, bounds,
				(struct cell_extent){ cell->position, cell->size }));
	}
	return NULL;
}

struct error *rollup_file_verify_slice(struct segment_reader *reader,
				       const struct block_bounds *bounds, uint32_t series,
				       int64_t day, struct cell_extent extent)
{
	g_autoptr(SliceIndex) index = slice_index_new();
	g_autoptr(GArray) spans = g_array_new(false, false, sizeof(struct member_hour));
	g_autoptr(GArray) sums = g_array_new(false, false, sizeof(struct hour_sum));

	TRY(rollup_file_read_slice(reader, day, extent, series, index));
	TRY(rollup_file_read_spans(reader, day, index, spans));
	for (unsigned i = 0; i < index->members->len; i++)
		TRY(verify_cell(reader, bounds, slice_member_at(index, i)->cell));
	for (unsigned i = 0; i < index->cohorts->len; i++) {
		const struct slice_cohort *cohort = slice_cohort_at(index, i);

		TRY(verify_cell(reader, bounds, cohort->cell));
		if (cohort->services.size)
			TRY(verify_cell(reader, bounds, cohort->services));
	}
	TRY(verify_hour_cells(reader, bounds, index->hour_cells));
	TRY(verify_hour_cells(reader, bounds, index->service_hour_cells));
	return rollup_file_read_hours(reader, index->overview_position, index->overview_size,
				      bounds->strings, sums);
}
