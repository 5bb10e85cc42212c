/* Merges rollup files into one, with one slice for each day. Slices without a row are left out. */
#include "collector/rollups/rollups_private.h"
#include "collector/segment/cohorts.h"

struct source_slice {
	unsigned source;
	int64_t day;
	struct cell_extent extent;
	/* While its day is merged. */
	struct slice_index *index;
	GArray *spans;
	uint32_t *new_cohorts; /* for each of its own */
};

/* One member of one source slice. */
struct source_member {
	const struct series *series;
	const struct source_slice *slice;
	const struct slice_member *member;
	unsigned first_span, past_span;
	uint32_t cohort;
};

typedef struct merger {
	RollupJob *job;
	GPtrArray *sources, *series_lists;
	GArray *slices;  /* struct source_slice, the latest day first */
	GArray *members; /* struct source_member, of the current day */
	GArray *hour_sums;
	size_t memory; /* of the sources */
} Merger;

static void source_slice_clear(void *data)
{
	struct source_slice *slice = data;

	g_clear_pointer(&slice->index, slice_index_free);
	g_clear_pointer(&slice->spans, g_array_unref);
	g_clear_pointer(&slice->new_cohorts, g_free);
}

static void merger_clear(Merger *work)
{
	g_array_unref(work->hour_sums);
	g_array_unref(work->members);
	g_array_unref(work->slices);
	g_ptr_array_unref(work->series_lists);
	g_ptr_array_unref(work->sources);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Merger, merger_clear)

static struct source_slice *slice_at(const Merger *work, unsigned index)
{
	return &g_array_index(work->slices, struct source_slice, index);
}

static struct source_member *member_at(const Merger *work, unsigned index)
{
	return &g_array_index(work->members, struct source_member, index);
}

static RollupSource *source_of(const Merger *work, const struct source_slice *slice)
{
	return work->sources->pdata[work->job->reading = slice->source];
}

static struct error *take_slice(void *context, const struct slice_address *row)
{
	Merger *work = context;
	struct source_slice slice = { work->sources->len - 1,
				      row->day,
				      { row->position, row->size } };

	g_array_append_val(work->slices, slice);
	return NULL;
}

static struct error *list_slices(Merger *work, int64_t file)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(work->job->context.catalog, TRANSACTION_READ, &transaction));
	return catalog_list_slices_of_file(transaction, file, take_slice, work);
}

/* Keeps as many sources as there is room for their dictionaries. */
static struct error *open_sources(Merger *work)
{
	RollupJob *job = work->job;

	for (unsigned i = 0; i < job->sources->len; i++) {
		g_autoptr(RollupSource) source = NULL;
		SeriesList *list = NULL;

		TRY(rollup_source_open(job, i, &source));
		size_t bytes = work->memory + rollup_source_memory(source);
		if (i == 1 && bytes > job->memory)
			return error_new(ERROR_LIMIT, "their dictionaries are too large");
		if (i > 1 && bytes > job->memory) {
			g_array_set_size(job->sources, i);
			break;
		}
		work->memory = bytes;
		TRY(rollup_file_read_series(&source->reader, &list));
		g_ptr_array_add(work->series_lists, list);
		g_ptr_array_add(work->sources, g_steal_pointer(&source));
		TRY(list_slices(work, stored_object_at(job->sources, i)->id));
	}
	return NULL;
}

static struct error *list_members(Merger *work, struct source_slice *slice)
{
	struct segment_reader *reader = &source_of(work, slice)->reader;
	const SeriesList *list = work->series_lists->pdata[slice->source];
	unsigned span = 0;

	slice->index = slice_index_new();
	slice->spans = g_array_new(false, false, sizeof(struct member_hour));
	TRY(rollup_file_read_slice(reader, slice->day, slice->extent, list->series->len,
				   slice->index));
	TRY(rollup_file_read_spans(reader, slice->day, slice->index, slice->spans));
	slice->new_cohorts = g_new0(uint32_t, slice->index->cohorts->len);
	for (unsigned i = 0; i < slice->index->members->len; i++) {
		const struct slice_member *member = slice_member_at(slice->index, i);
		struct source_member listed = { &g_array_index(list->series, struct series,
							       member->series),
						slice, member, span };

		while (span < slice->spans->len &&
		       g_array_index(slice->spans, struct member_hour, span).member == i)
			span++;
		listed.past_span = span;
		g_array_append_val(work->members, listed);
	}
	return NULL;
}

static uint32_t root_of(const uint32_t *joined_to, uint32_t cohort)
{
	while (joined_to[cohort] != cohort)
		cohort = joined_to[cohort];
	return cohort;
}

/* The sums of a source's cohort cannot be divided, so the new cohorts that share it become one. */
static void assign_cohorts(Merger *work)
{
	unsigned count = work->members->len;
	g_autofree struct cohort_member *fresh = g_new(struct cohort_member, count);

	for (unsigned i = 0; i < count; i++)
		fresh[i] = (struct cohort_member){ member_at(work, i)->series->labels,
						   member_at(work, i)->series->events };

	uint32_t cohorts = cohorts_assign(fresh, count, COHORTS_MAX);
	g_autofree uint32_t *joined_to = g_new0(uint32_t, cohorts + 1);
	for (uint32_t i = 0; i < cohorts; i++)
		joined_to[i] = i;
	for (unsigned i = 1; i < count; i++) {
		const struct source_member *member = member_at(work, i);

		if (member->slice == member[-1].slice &&
		    member->member->cohort == member[-1].member->cohort)
			joined_to[root_of(joined_to, fresh[i].cohort)] =
				root_of(joined_to, fresh[i - 1].cohort);
	}
	for (unsigned i = 0; i < count; i++) {
		struct source_member *member = member_at(work, i);

		member->cohort = root_of(joined_to, fresh[i].cohort);
		member->slice->new_cohorts[member->member->cohort] = member->cohort;
	}
}

static int compare_members(const void *first, const void *second)
{
	const struct source_member *a = first;
	const struct source_member *b = second;

	if (a->cohort != b->cohort)
		return a->cohort < b->cohort ? -1 : 1;
	return series_compare(a->series, b->series);
}

static struct error *add_cell(RollupSource *source, uint64_t position, uint64_t size,
			      Rollup *rollup)
{
	TRY(rollup_source_read(source, position, size));
	rollup_source_copy_sidebands(source, rollup);
	for (unsigned i = 0, row = 0; i < source->index->groups->len; i++) {
		struct rollup_group group =
			g_array_index(source->index->groups, struct rollup_group, i);

		rollup_source_copy_rows(
			source, group, &g_array_index(source->rows, struct stack_sum, row), rollup);
		row += group.rows;
	}
	return NULL;
}

static struct error *add_member(Merger *work, const struct source_member *member, MemberSums *sums)
{
	RollupSource *source = source_of(work, member->slice);
	struct cell_extent cell = member->member->cell;

	TRY(add_cell(source, cell.position, cell.size, sums->cell));
	TRY(rollup_file_read_hours(&source->reader, cell.position + cell.size, cell.hours_size,
				   source->dictionary->strings->len, work->hour_sums));
	for (unsigned i = 0; i < work->hour_sums->len; i++) {
		struct hour_sum *sum = &g_array_index(work->hour_sums, struct hour_sum, i);

		sum->key.comm = dictionary_copy_string(source->copier, sum->key.comm);
		sum->key.cgroup = dictionary_copy_string(source->copier, sum->key.cgroup);
		hour_table_add(&sums->hours, sum);
	}
	for (unsigned i = member->first_span; i < member->past_span; i++) {
		const struct member_hour *row =
			&g_array_index(member->slice->spans, struct member_hour, i);

		series_span_add(&sums->spans[row->hour], &row->span);
	}

	const struct slice_cohort *cohort =
		slice_cohort_at(member->slice->index, member->member->cohort);
	if (!cohort->has_cgroups && !cohort->services.size)
		cohort_sums_drop_services(rollup_writer_cohort(work->job->writer));
	if (!cohort->has_cgroups)
		cohort_sums_drop_cgroups(rollup_writer_cohort(work->job->writer));
	return NULL;
}

/* Writes the series whose sources' members start at *next. */
static struct error *write_member(Merger *work, unsigned *next)
{
	const struct source_member *first = member_at(work, *next);
	g_autoptr(MemberSums) sums = member_sums_new();

	for (; *next < work->members->len && compare_members(first, member_at(work, *next)) == 0;
	     ++*next)
		TRY(add_member(work, member_at(work, *next), sums));
	TRY(rollup_job_add_member(work->job, first->series, first->slice->day, sums));
	if (rollup_writer_memory(work->job->writer) > work->job->memory)
		cohort_sums_drop_services(rollup_writer_cohort(work->job->writer));
	if (rollup_writer_memory(work->job->writer) > work->job->memory)
		return error_new(ERROR_LIMIT, "the sums of one day are too large");
	return rollup_job_track(work->job, work->memory);
}

/* Which of a source slice's cells of hours to add. */
struct hour_choice {
	uint32_t new_cohort, hour;
	bool with_services; /* whether their own cohort has sums by service */
};

static struct error *add_hour_cells(Merger *work, const struct source_slice *slice,
				    const GArray *cells, struct hour_choice choice, Rollup **rollup)
{
	for (unsigned i = 0; i < cells->len; i++) {
		const struct hour_cell *cell = &g_array_index(cells, struct hour_cell, i);
		bool with_services = slice_cohort_at(slice->index, cell->cohort)->services.size;

		if (cell->hour != choice.hour || with_services != choice.with_services ||
		    slice->new_cohorts[cell->cohort] != choice.new_cohort)
			continue;
		*rollup = *rollup ?: rollup_new();
		TRY(add_cell(source_of(work, slice), cell->position, cell->size, *rollup));
	}
	return NULL;
}

/* The day's source slices are those from first to before past. */
static struct error *write_hour(Merger *work, unsigned first, unsigned past, uint32_t cohort,
				unsigned hour)
{
	CohortSums *sums = rollup_writer_cohort(work->job->writer);
	struct hour_choice choice = { cohort, hour };
	g_auto(CohortHour) cells = { 0 };

	/* The sums by service that sources lack follow from their cgroups, unless those are pods'.
	 */
	for (unsigned i = first; i < past; i++)
		TRY(add_hour_cells(work, slice_at(work, i), slice_at(work, i)->index->hour_cells,
				   choice, &cells.plain));
	if (cells.plain && !cgroup_folder_serves(work->job->cgroup_folder, cells.plain))
		cohort_sums_drop_services(sums);
	if (cells.plain)
		cohort_hour_settle(&cells, sums);

	choice.with_services = true;
	for (unsigned i = first; i < past; i++) {
		const struct source_slice *slice = slice_at(work, i);

		TRY(add_hour_cells(work, slice, slice->index->hour_cells, choice, &cells.plain));
		if (sums->by_service)
			TRY(add_hour_cells(work, slice, slice->index->service_hour_cells, choice,
					   &cells.by_service));
	}
	return cells.plain ? rollup_writer_add_hour(work->job->writer, hour, &cells) : NULL;
}

static struct error *write_day(Merger *work, unsigned first, unsigned past)
{
	g_array_set_size(work->members, 0);
	for (unsigned i = first; i < past; i++)
		TRY(list_members(work, slice_at(work, i)));
	assign_cohorts(work);
	g_array_sort(work->members, compare_members);
	for (unsigned next = 0; next < work->members->len;) {
		uint32_t cohort = member_at(work, next)->cohort;

		while (next < work->members->len && member_at(work, next)->cohort == cohort)
			TRY(write_member(work, &next));
		for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++)
			TRY(write_hour(work, first, past, cohort, hour));
		TRY(rollup_writer_end_cohort(work->job->writer));
	}
	for (unsigned i = first; i < past; i++)
		source_slice_clear(slice_at(work, i));
	return rollup_job_end_slice(work->job, slice_at(work, first)->day);
}

/* The first frame to be copied stands for its function, and should be of a build that will stay. */
static int compare_latest_first(const void *first, const void *second)
{
	const struct source_slice *a = first;
	const struct source_slice *b = second;

	return (a->day < b->day) - (a->day > b->day);
}

struct error *merge_rollup_files(RollupJob *job)
{
	g_auto(Merger) work = {
		job,
		g_ptr_array_new_with_free_func((GDestroyNotify)rollup_source_free),
		g_ptr_array_new_with_free_func((GDestroyNotify)series_list_free),
		g_array_new(false, false, sizeof(struct source_slice)),
		g_array_new(false, false, sizeof(struct source_member)),
		g_array_new(false, false, sizeof(struct hour_sum)),
	};

	g_array_set_clear_func(work.slices, source_slice_clear);
	TRY(open_sources(&work));
	g_array_sort(work.slices, compare_latest_first);
	for (unsigned first = 0, past = 0; first < work.slices->len; first = past) {
		while (past < work.slices->len &&
		       slice_at(&work, past)->day == slice_at(&work, first)->day)
			past++;
		TRY(write_day(&work, first, past));
	}
	return NULL;
}
