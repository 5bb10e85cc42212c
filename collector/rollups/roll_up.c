/* Sums the runs of segments by series and hour, into a slice for each segment and day. */
#include "collector/query/exec/idle_classifier.h"
#include "collector/rollups/rollups_private.h"
#include "collector/segment/cohorts.h"
#include "collector/segment/hour_parts.h"
#include "shared/perf/events.h"

enum {
	/* With fewer samples from each series, the sums of several cohorts are not worth their
	 * room. */
	DENSE_SAMPLES_PER_SECOND = 3
};

struct listed_run {
	struct run_to_roll run; /* its texts are interned */
	uint32_t cohort;
};

typedef struct roller {
	RollupJob *job;
	GStringChunk *texts;
	GArray *runs; /* struct listed_run, by cohort, series and position */
	RollupSource *source;
	IdleClassifier *idle_classifier; /* or NULL */
	struct block *block;
	BlockExtras *extras;

	int64_t day;
	Rollup *of_series[HOURS_PER_DAY]; /* or NULL */
	CohortHour of_cohort[HOURS_PER_DAY];
} Roller;

static void roller_clear(Roller *work)
{
	for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++) {
		rollup_free(work->of_series[hour]);
		cohort_hour_clear(&work->of_cohort[hour]);
	}
	block_free(work->block);
	block_extras_free(work->extras);
	idle_classifier_free(work->idle_classifier);
	rollup_source_free(work->source);
	g_array_unref(work->runs);
	g_string_chunk_free(work->texts);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Roller, roller_clear)

static struct listed_run *run_at(const Roller *work, unsigned index)
{
	return &g_array_index(work->runs, struct listed_run, index);
}

static struct error *take_run(void *context, const struct run_to_roll *row)
{
	Roller *work = context;
	struct listed_run listed = { *row };

	listed.run.series.host = g_string_chunk_insert_const(work->texts, row->series.host);
	listed.run.series.labels = g_string_chunk_insert_const(work->texts, row->series.labels);
	listed.run.series.events = g_string_chunk_insert_const(work->texts, row->series.events);
	g_array_append_val(work->runs, listed);
	return NULL;
}

static int compare_runs(const void *first, const void *second)
{
	const struct listed_run *a = first;
	const struct listed_run *b = second;

	if (a->cohort != b->cohort)
		return a->cohort < b->cohort ? -1 : 1;
	return series_compare(&a->run.series, &b->run.series)
		       ?: (a->run.position > b->run.position) - (a->run.position < b->run.position);
}

static void sort_by_cohort(Roller *work, uint64_t samples)
{
	g_autofree struct cohort_member *members = g_new(struct cohort_member, work->runs->len);
	double seconds = 0;

	for (unsigned i = 0; i < work->runs->len; i++) {
		const struct run_to_roll *run = &run_at(work, i)->run;

		members[i] = (struct cohort_member){ run->series.labels, run->series.events };
		seconds += (double)(run->end_ns - run->start_ns) / NS_PER_SECOND;
	}
	cohorts_assign(members, work->runs->len,
		       (double)samples >= DENSE_SAMPLES_PER_SECOND * seconds ? COHORTS_MAX : 1);
	for (unsigned i = 0; i < work->runs->len; i++)
		run_at(work, i)->cohort = members[i].cohort;
	g_array_sort(work->runs, compare_runs);
}

/* The series' rollup for the hour of this time, or NULL if that is on another day. */
static Rollup *rollup_at(Roller *work, int64_t time_ns)
{
	uint64_t hour = ((uint64_t)time_ns - (uint64_t)hour_start_ns(work->day, 0)) / NS_PER_HOUR;

	if (hour >= HOURS_PER_DAY)
		return NULL;
	return work->of_series[hour] = work->of_series[hour] ?: rollup_new();
}

static void add_sample(Roller *work, const struct block_sample *sample, struct wait_extent whole)
{
	struct rollup_group group = rollup_group_of_sample(work->block, sample);
	struct wait_extent part;

	group.rows = 1;
	group.idle = work->idle_classifier &&
		     idle_classifier_is_idle(work->idle_classifier, work->block, sample);
	for (int64_t rest_ns = whole.start_ns; hour_parts_next(whole, &rest_ns, &part);) {
		Rollup *rollup = rollup_at(work, part.start_ns);

		if (rollup)
			rollup_source_copy_rows(
				work->source, group,
				&(struct stack_sum){ sample->stack, 1, part.period }, rollup);
	}
}

static void add_block(Roller *work, const struct sample_extras *extras)
{
	const struct block *block = work->block;
	const struct sideband *sideband = (const struct sideband *)(void *)block->sidebands->data;

	for (uint32_t c = 0, sample = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);

		for (uint32_t past = sample + chunk->samples; sample < past; sample++)
			add_sample(work, &block_samples(block)[sample],
				   hour_parts_of_sample(block, &chunk->map, extras, sample));
		for (uint32_t i = 0; i < chunk->sidebands; i++, sideband++) {
			Rollup *rollup =
				rollup_at(work, time_map_apply(&chunk->map, sideband->time));

			if (rollup)
				rollup_add_sidebands(rollup,
						     (struct sideband_sum){ sideband->type,
									    sideband->event, 1,
									    sideband->lost });
		}
	}
}

static struct error *add_piece(Roller *work, const struct block_extent *extent, int64_t time_ns)
{
	RollupSource *source = work->source;
	Rollup *rollup = rollup_at(work, time_ns);

	if (!rollup)
		return NULL;
	TRY(rollup_source_read(source, extent->position, extent->columns_size));
	rollup_source_copy_sidebands(source, rollup);
	for (unsigned i = 0, row = 0; i < source->index->groups->len; i++) {
		const struct rollup_group *stored =
			&g_array_index(source->index->groups, struct rollup_group, i);
		struct rollup_group group = *stored;
		unsigned past = row + group.rows;

		for (group.rows = 1; row < past; row++) {
			struct stack_sum *sum = &g_array_index(source->rows, struct stack_sum, row);

			group.idle = work->idle_classifier &&
				     idle_classifier_is_idle_sum(work->idle_classifier, stored,
								 sum->stack);
			rollup_source_copy_rows(source, group, sum, rollup);
		}
	}
	return NULL;
}

static struct error *add_run(Roller *work, const struct run_to_roll *run)
{
	struct segment_reader *reader = &work->source->reader;
	struct block_bounds bounds = block_bounds_of(work->source->dictionary, EVENTS_MAX);
	g_autoptr(RunIndex) index = run_index_new();

	TRY(segment_read_index(reader, run->position, run->size, &bounds, index));
	for (unsigned i = 0; i < index->blocks->len; i++) {
		const struct block_extent *extent =
			&g_array_index(index->blocks, struct block_extent, i);

		if (!hours_touched(work->day, extent->start_ns, extent->end_ns))
			continue;
		if (extent_is_piece(extent)) {
			TRY(add_piece(work, extent,
				      CLAMP(extent->start_ns, run->start_ns, run->end_ns)));
			continue;
		}

		struct sample_extras *extras = NULL;
		TRY(hour_parts_read_block(reader, extent, &bounds, work->block, work->extras,
					  &extras));
		add_block(work, extras);
	}
	return NULL;
}

static void add_spans(int64_t day, const struct run_to_roll *run, MemberSums *sums)
{
	HourSet hours = hours_touched(day, run->start_ns, run->end_ns);

	for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++) {
		struct series_span span = { MAX(run->start_ns, hour_start_ns(day, hour)),
					    MIN(run->end_ns, hour_start_ns(day, hour + 1) - 1),
					    run->origin_ns, run->origin_ns };

		if (hours >> hour & 1)
			series_span_add(&sums->spans[hour], &span);
	}
}

/* Writes the series whose runs of this day start at *next. */
static struct error *write_member(Roller *work, const GPtrArray *runs, unsigned *next)
{
	const struct run_to_roll *first = runs->pdata[*next];
	g_autoptr(MemberSums) sums = member_sums_new();

	for (; *next < runs->len &&
	       series_compare(&first->series,
			      &((const struct run_to_roll *)runs->pdata[*next])->series) == 0;
	     ++*next) {
		add_spans(work->day, runs->pdata[*next], sums);
		TRY(add_run(work, runs->pdata[*next]));
	}
	for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++) {
		if (work->of_series[hour])
			member_sums_add_hour(sums, hour, work->of_series[hour]);
	}
	TRY(rollup_job_add_member(work->job, &first->series, work->day, sums));
	for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++) {
		g_autoptr(Rollup) rollup = g_steal_pointer(&work->of_series[hour]);

		if (rollup)
			cohort_hour_add(&work->of_cohort[hour],
					rollup_writer_cohort(work->job->writer), rollup);
	}
	return NULL;
}

static struct error *end_cohort(Roller *work)
{
	for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++) {
		if (work->of_cohort[hour].plain)
			TRY(rollup_writer_add_hour(work->job->writer, hour,
						   &work->of_cohort[hour]));
		cohort_hour_clear(&work->of_cohort[hour]);
	}
	return rollup_writer_end_cohort(work->job->writer);
}

static size_t memory_of_hours(const Roller *work)
{
	size_t bytes = 0;

	for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++)
		bytes += cohort_hour_memory(&work->of_cohort[hour]);
	return bytes;
}

/* A day's slices add up, so one that fills the memory just ends early. */
static struct error *write_day(Roller *work)
{
	g_autoptr(GPtrArray) runs = g_ptr_array_new();

	for (unsigned i = 0; i < work->runs->len; i++) {
		if (hours_touched(work->day, run_at(work, i)->run.start_ns,
				  run_at(work, i)->run.end_ns))
			g_ptr_array_add(runs, run_at(work, i));
	}
	for (unsigned next = 0; next < runs->len;) {
		uint32_t cohort = ((const struct listed_run *)runs->pdata[next])->cohort;

		TRY(write_member(work, runs, &next));

		size_t hours = memory_of_hours(work);
		bool ends_slice =
			next == runs->len ||
			hours + rollup_writer_memory(work->job->writer) > work->job->memory;
		TRY(rollup_job_track(work->job, hours + rollup_source_memory(work->source)));
		if (ends_slice || ((const struct listed_run *)runs->pdata[next])->cohort != cohort)
			TRY(end_cohort(work));
		if (ends_slice)
			TRY(rollup_job_end_slice(work->job, work->day));
	}
	return NULL;
}

static struct error *read_catalog(Roller *work, int64_t segment, GArray *days)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(work->job->context.catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_unrolled_days_of(transaction, segment, days));
	return catalog_list_runs_to_roll(transaction, segment, take_run, work);
}

static struct error *roll_up_segment(RollupJob *job, unsigned number)
{
	const struct stored_object *segment = stored_object_at(job->sources, number);
	g_autoptr(GArray) days = g_array_new(false, false, sizeof(int64_t));
	struct memory_pool unlimited = { .size = INT64_MAX / 4 };
	g_autoptr(Budget) budget = budget_new(&unlimited);
	g_auto(Roller) work = { job, g_string_chunk_new(1 << 14),
				g_array_new(false, false, sizeof(struct listed_run)),
				.block = block_new(), .extras = block_extras_new() };

	TRY(read_catalog(&work, segment->id, days));
	sort_by_cohort(&work, segment->samples);
	TRY(rollup_source_open(job, number, &work.source));
	TRY(idle_classifier_new(job->context.symbols, work.source->dictionary, budget,
				&work.idle_classifier));
	for (unsigned i = 0; i < days->len; i++) {
		struct segment_day day = { segment->id,
					   work.day = g_array_index(days, int64_t, i) };

		TRY(write_day(&work));
		g_array_append_val(job->rolled_up, day);
	}
	return NULL;
}

struct error *roll_up_segments(RollupJob *job)
{
	for (unsigned i = 0; i < job->sources->len; i++) {
		TRY(roll_up_segment(job, i));
		if (dictionary_memory(job->dictionary) > job->memory / 2)
			g_array_set_size(job->sources, i + 1);
	}
	return NULL;
}
