#include "collector/segment/rollup_writer.h"

#include "shared/files.h"

enum {
	FLUSH_SIZE = 256 << 10
};

struct rollup_writer {
	int fd;
	segment_growth_handler *on_growth;
	void *growth_context;
	Codec *codec;
	GByteArray *pending;
	uint64_t flushed;

	GStringChunk *texts;    /* interned, so that series compare as memory */
	struct interner series; /* struct series */

	struct slice_index *slice;
	GArray *spans; /* struct member_hour */
	HourTable overview;
	CohortSums cohort;
};

RollupWriter *rollup_writer_new(int fd, const GArray *folded_cgroups,
				segment_growth_handler *on_growth, void *context)
{
	RollupWriter *writer = g_new(RollupWriter, 1);

	*writer = (RollupWriter){
		.fd = fd,
		.on_growth = on_growth,
		.growth_context = context,
		.codec = codec_new(),
		.pending = g_byte_array_new(),
		.texts = g_string_chunk_new(1 << 16),
		.series = interner_new(sizeof(struct series)),
		.slice = slice_index_new(),
		.spans = g_array_new(false, false, sizeof(struct member_hour)),
		.overview = hour_table_new(),
		.cohort = cohort_sums_new(folded_cgroups),
	};
	put_bytes(writer->pending, ROLLUP_FILE_MAGIC, strlen(ROLLUP_FILE_MAGIC));
	put_u32(writer->pending, SEGMENT_VERSION);
	return writer;
}

void rollup_writer_free(RollupWriter *writer)
{
	if (!writer)
		return;
	codec_free(writer->codec);
	g_byte_array_unref(writer->pending);
	g_string_chunk_free(writer->texts);
	interner_clear(&writer->series);
	slice_index_free(writer->slice);
	g_array_unref(writer->spans);
	hour_table_clear(&writer->overview);
	cohort_sums_clear(&writer->cohort);
	g_free(writer);
}

size_t rollup_writer_memory(const RollupWriter *writer)
{
	return cohort_sums_memory(&writer->cohort) + hour_table_memory(&writer->overview) +
	       writer->spans->len * sizeof(struct member_hour) +
	       writer->slice->members->len * sizeof(struct slice_member);
}

static uint64_t position_of(const RollupWriter *writer)
{
	return writer->flushed + writer->pending->len;
}

static struct error *flush(RollupWriter *writer, size_t at_least)
{
	if (writer->pending->len < at_least)
		return NULL;
	TRY(writer->on_growth(writer->growth_context, position_of(writer)));
	TRY(fd_write_all(writer->fd, span_of_array(writer->pending), "a new rollup file"));
	writer->flushed += writer->pending->len;
	g_byte_array_set_size(writer->pending, 0);
	return NULL;
}

/* Ends the section that began at *start, where the next one then begins. Returns its size. */
static size_t seal(RollupWriter *writer, size_t *start)
{
	size_t begun = *start;

	section_seal(writer->pending, begun);
	*start = writer->pending->len;
	return *start - begun;
}

/* hours may be NULL. */
static struct cell_extent write_cell(RollupWriter *writer, Rollup *rollup, const HourTable *hours)
{
	g_autoptr(GArray) no_blocks = g_array_new(false, false, sizeof(struct block_extent));
	g_autoptr(GByteArray) totals = g_byte_array_new();
	size_t start = writer->pending->len;

	rollup_write(rollup, writer->codec, totals, writer->pending);

	size_t rows_size = seal(writer, &start);
	struct cell_extent cell = { position_of(writer) };
	put_varint(writer->pending, rows_size);
	table_put(writer->codec, writer->pending, no_blocks, block_extent_fields);
	put_span(writer->pending, span_of_array(totals));
	cell.size = seal(writer, &start);
	if (hours) {
		hour_sums_write(writer->codec, writer->pending, hours->sums);
		cell.hours_size = seal(writer, &start);
	}
	return cell;
}

CohortSums *rollup_writer_cohort(RollupWriter *writer)
{
	return &writer->cohort;
}

static void add_to_overview(RollupWriter *writer, const GArray *sums)
{
	for (unsigned i = 0; i < sums->len; i++) {
		struct hour_sum sum = g_array_index(sums, struct hour_sum, i);

		sum.key.member = writer->slice->members->len;
		sum.key.comm = sum.key.cgroup = NO_STRING;
		sum.key.stacks_cut = MIN(sum.key.stacks_cut, 1);
		if (!sum.key.sideband || sideband_is_loss(sum.key.sideband - 1))
			hour_table_add(&writer->overview, &sum);
	}
}

struct error *rollup_writer_add_member(RollupWriter *writer, const struct series *series,
				       MemberSums *sums, bool has_pods)
{
	struct series kept = { g_string_chunk_insert_const(writer->texts, series->host),
			       g_string_chunk_insert_const(writer->texts, series->labels),
			       g_string_chunk_insert_const(writer->texts, series->events) };
	struct slice_member member = { interner_add(&writer->series, &kept),
				       writer->slice->cohorts->len, EMPTY_SERIES_SPAN,
				       write_cell(writer, sums->cell, &sums->hours) };

	for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++) {
		struct member_hour row = { writer->slice->members->len, hour, sums->spans[hour] };

		series_span_add(&member.span, &row.span);
		if (row.span.start_ns <= row.span.end_ns)
			g_array_append_val(writer->spans, row);
	}
	add_to_overview(writer, sums->hours.sums);
	g_array_append_val(writer->slice->members, member);

	cohort_sums_add(&writer->cohort, sums, has_pods);
	return flush(writer, FLUSH_SIZE);
}

static void write_hour_cell(RollupWriter *writer, unsigned hour, Rollup *cell, GArray *cells)
{
	struct cell_extent written = write_cell(writer, cell, NULL);
	struct hour_cell added = { writer->slice->cohorts->len, hour, written.position,
				   written.size };

	g_array_append_val(cells, added);
}

struct error *rollup_writer_add_hour(RollupWriter *writer, unsigned hour, CohortHour *cells)
{
	g_autoptr(Rollup) bare = writer->cohort.has_cgroups ? NULL : rollup_new();

	cohort_hour_settle(cells, &writer->cohort);
	if (bare)
		rollup_merge_mapped(bare, cells->plain, (struct cgroup_map){ .drops = true });
	write_hour_cell(writer, hour, bare ?: cells->plain, writer->slice->hour_cells);
	if (cells->by_service)
		write_hour_cell(writer, hour, cells->by_service, writer->slice->service_hour_cells);
	return flush(writer, FLUSH_SIZE);
}

struct error *rollup_writer_end_cohort(RollupWriter *writer)
{
	CohortSums *sums = &writer->cohort;
	struct slice_cohort cohort = {
		sums->members == 1
			? slice_member_at(writer->slice, writer->slice->members->len - 1)->cell
			: write_cell(writer, sums->plain->cell, &sums->plain->hours),
		sums->has_cgroups
	};

	if (sums->by_service)
		cohort.services =
			write_cell(writer, sums->by_service->cell, &sums->by_service->hours);
	g_array_append_val(writer->slice->cohorts, cohort);
	cohort_sums_clear(sums);
	*sums = cohort_sums_new(sums->folded_cgroups);
	return flush(writer, FLUSH_SIZE);
}

struct error *rollup_writer_end_slice(RollupWriter *writer, int64_t day, struct cell_extent *index)
{
	g_autoptr(SliceIndex) slice = writer->slice;
	size_t start = writer->pending->len;

	member_hours_write(writer->codec, writer->pending, day, writer->spans);
	slice->spans_size = seal(writer, &start);
	hour_sums_write(writer->codec, writer->pending, writer->overview.sums);
	slice->overview_size = seal(writer, &start);
	*index = (struct cell_extent){ position_of(writer) };
	slice_index_write(writer->codec, writer->pending, day, slice);
	index->size = seal(writer, &start);

	writer->slice = slice_index_new();
	g_array_set_size(writer->spans, 0);
	hour_table_clear(&writer->overview);
	writer->overview = hour_table_new();
	return flush(writer, FLUSH_SIZE);
}

struct error *rollup_writer_finish(RollupWriter *writer, const struct dictionary *dictionary,
				   uint64_t *size)
{
	size_t start = writer->pending->len;

	series_list_write(writer->codec, writer->pending, writer->series.items);
	size_t list_size = seal(writer, &start);
	dictionary_write(writer->codec, writer->pending, dictionary);
	size_t dictionary_size = seal(writer, &start);

	put_u64(writer->pending, list_size);
	put_u64(writer->pending, dictionary_size);
	*size = position_of(writer);
	return flush(writer, 0);
}
