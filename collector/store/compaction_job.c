#include "collector/store/compaction_job.h"

#include "collector/catalog/rollups.h"
#include "collector/segment/cohorts.h"
#include "collector/segment/interner.h"
#include "collector/store/segment_builder.h"
#include "collector/store/shards.h"
#include "collector/store/store_private.h"
#include "collector/store/stored_object.h"
#include "shared/log.h"

enum {
	RUN_MEMORY = 200,       /* without its digests */
	RUNS_MEMORY_SHARE = 16, /* a divisor of the store's memory */
	FEW_RUNS_SHARE = 16,
	/* Smaller cohorts would make fleet rollups that are not worth their bytes. */
	HOSTS_PER_COHORT = 4,
	COHORTS_MIN = 4,
};

typedef struct compaction_job {
	struct build_context context;
	Store *store;
	GArray *sources;
	GArray *old_runs;
	GArray *segments; /* struct new_segment */
	bool is_split, is_committing;
} CompactionJob;

static void compaction_job_clear(CompactionJob *job)
{
	reservation_clear(&job->context.reservation);
	g_array_unref(job->old_runs);
	g_array_unref(job->segments);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CompactionJob, compaction_job_clear)

static struct stored_object *source_at(const CompactionJob *job, unsigned index)
{
	return stored_object_at(job->sources, index);
}

static struct stored_run *run_at(const CompactionJob *job, unsigned index)
{
	return &g_array_index(job->old_runs, struct stored_run, index);
}

static struct run_range all_runs(const CompactionJob *job)
{
	return (struct run_range){ run_at(job, 0), job->old_runs->len };
}

static struct error *mark_object(Store *store, const struct stored_object *object,
				 enum object_mark mark)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_mark_object(transaction, object, mark));
	return transaction_commit(transaction);
}

static int compare_runs(const void *first, const void *second)
{
	const struct stored_run *a = first;
	const struct stored_run *b = second;

	if (a->cohort != b->cohort)
		return a->cohort < b->cohort ? -1 : 1;
	/* The texts are interned: equal ones have one address. */
	if (a->labels_and_events != b->labels_and_events)
		return strcmp(a->labels_and_events, b->labels_and_events);
	if (a->stream != b->stream)
		return a->stream < b->stream ? -1 : 1;
	return (a->first_sequence > b->first_sequence) - (a->first_sequence < b->first_sequence);
}

static void assign_cohorts(CompactionJob *job)
{
	g_auto(Interner) texts = interner_new(sizeof(char *));
	g_auto(Interner) hosts = interner_new(sizeof(uint64_t));
	g_autoptr(GArray) members = g_array_new(false, false, sizeof(struct cohort_member));
	g_autoptr(GStringChunk) labels = g_string_chunk_new(1024);

	for (unsigned i = 0; i < job->old_runs->len; i++) {
		struct stored_run *run = run_at(job, i);

		interner_add(&hosts, &run->host_hash);
		run->cohort = interner_add(&texts, &run->labels_and_events);
		if (run->cohort < members->len)
			continue;

		struct cohort_member member = {
			g_string_chunk_insert_len(labels, run->labels_and_events, run->labels_size),
			run->labels_and_events + run->labels_size,
		};
		g_array_append_val(members, member);
	}
	cohorts_assign((struct cohort_member *)(void *)members->data, members->len,
		       MAX(COHORTS_MIN, interner_count(&hosts) / HOSTS_PER_COHORT));
	for (unsigned i = 0; i < job->old_runs->len; i++)
		run_at(job, i)->cohort =
			g_array_index(members, struct cohort_member, run_at(job, i)->cohort).cohort;
}

static size_t runs_memory_max(const CompactionJob *job)
{
	return job->store->options.memory / RUNS_MEMORY_SHARE;
}

/* Keeps as many sources as there is memory for the rows of. */
static struct error *list_runs(CompactionJob *job)
{
	g_autoptr(Transaction) transaction = NULL;
	size_t memory = 0;
	unsigned source = 0;

	TRY(transaction_begin(job->store->catalog, TRANSACTION_READ, &transaction));
	for (; source < job->sources->len && memory <= runs_memory_max(job); source++) {
		unsigned listed = job->old_runs->len;

		TRY(catalog_list_runs(transaction, source_at(job, source)->id, source,
				      job->old_runs));
		for (; listed < job->old_runs->len; listed++)
			memory += RUN_MEMORY + run_at(job, listed)->digests->len;
	}
	g_array_set_size(job->sources, source);
	g_clear_pointer(&transaction, transaction_free);
	assign_cohorts(job);
	g_array_sort(job->old_runs, compare_runs);
	job->context.memory = 2 * memory; /* for the new runs too */
	return NULL;
}

static int compare_kept(const void *first, const void *second, void *count)
{
	return (((const struct stored_run *)first)->source >= *(unsigned *)count) -
	       (((const struct stored_run *)second)->source >= *(unsigned *)count);
}

static void keep_sources(CompactionJob *job, unsigned count)
{
	unsigned runs = job->old_runs->len;

	if (count >= job->sources->len)
		return;
	g_array_set_size(job->sources, count);
	/* The sort is stable. */
	g_array_sort_with_data(job->old_runs, compare_kept, &count);
	while (runs && run_at(job, runs - 1)->source >= count)
		runs--;
	g_array_set_size(job->old_runs, runs);
}

/*
 * How many times larger than one merged from all sources a segment can get, in bytes and in rows.
 */
static double growth_left(const CompactionJob *job)
{
	size_t memory = 0;

	for (unsigned i = 0; i < job->old_runs->len; i++) {
		bool is_new = i == 0 || !run_continues(run_at(job, i - 1), run_at(job, i));

		memory += (is_new ? RUN_MEMORY : 0) + run_at(job, i)->digests->len;
	}
	return MIN((double)SEGMENT_BYTES_MAX / (double)stored_objects_size(job->sources),
		   (double)runs_memory_max(job) / (double)MAX(memory, 1));
}

/* Whether a segment of the first count sources, grown so many times, would have short runs. */
static bool is_worth_splitting(const CompactionJob *job, unsigned count, double growth)
{
	struct shard_census census = shard_census_take(job->sources, count, job->old_runs);

	/* At worst, each part has the whole dictionary. */
	return shard_is_too_wide(source_at(job, 0)->shard, &census, growth) &&
	       compaction_growth_allowed(job->store, job->sources) >= TIER_RATIO &&
	       space_for_merge(job->store) >=
		       stored_objects_size(job->sources) * SHARD_CHILDREN / 2;
}

static uint32_t child_of(const CompactionJob *job, const struct stored_run *run)
{
	return shard_child(source_at(job, 0)->shard, run->host_hash);
}

/*
 * Finer shards are of no use if the dictionary grows with time alone, and each would have all of
 * it. This tries one of them with the first count sources, whose whole dictionary takes
 * whole_memory.
 */
static struct error *try_one_part(CompactionJob *job, unsigned count, size_t whole_memory,
				  bool *is_smaller)
{
	g_autoptr(SegmentBuilder) builder = segment_builder_new(&job->context);
	g_autoptr(GArray) part = g_array_new(false, false, sizeof(struct stored_run));
	uint32_t child = child_of(job, run_at(job, job->old_runs->len / 2));

	for (unsigned i = 0; i < job->old_runs->len; i++) {
		if (child_of(job, run_at(job, i)) == child)
			g_array_append_vals(part, run_at(job, i), 1);
	}
	TRY(segment_builder_absorb(
		builder,
		(struct run_range){ &g_array_index(part, struct stored_run, 0), part->len }, true,
		&count));
	*is_smaller = segment_builder_dictionary_memory(builder) <= whole_memory / 3 * 2;
	return NULL;
}

/*
 * Sets is_split, or leaves a builder that has absorbed the sources, of which it may drop the last.
 */
static struct error *plan_merge(CompactionJob *job, SegmentBuilder **builder)
{
	unsigned count = job->sources->len;
	double growth = growth_left(job);

	job->is_split = growth < TIER_RATIO && is_worth_splitting(job, count, MAX(growth, 1));
	if (job->is_split)
		return NULL;
	*builder = segment_builder_new(&job->context);
	TRY(segment_builder_absorb(*builder, all_runs(job), false, &count));

	size_t memory = segment_builder_dictionary_memory(*builder);
	if (count < job->sources->len && is_worth_splitting(job, count, 1)) {
		g_clear_pointer(builder, segment_builder_free);
		TRY(try_one_part(job, count, memory, &job->is_split));
	}
	keep_sources(job, job->is_split ? count * SHARD_CHILDREN : count);
	if (*builder || job->is_split)
		return NULL;
	*builder = segment_builder_new(&job->context);
	return segment_builder_absorb(*builder, all_runs(job), false, &count);
}

/* The segment that a run goes into: its host's shard, or else whether it is to lie apart. */
static uint32_t part_of(const CompactionJob *job, const struct stored_run *run)
{
	return job->is_split ? child_of(job, run) : run->apart != NOT_APART;
}

static int compare_parts(const void *first, const void *second, void *job)
{
	return (int)part_of(job, first) - (int)part_of(job, second);
}

static struct error *write_parts(CompactionJob *job)
{
	g_array_sort_with_data(job->old_runs, compare_parts, job);
	for (unsigned first = 0, past = 0; first < job->old_runs->len; first = past) {
		g_autoptr(SegmentBuilder) builder = segment_builder_new(&job->context);
		uint32_t part = part_of(job, run_at(job, first));
		unsigned count = job->sources->len;

		while (past < job->old_runs->len && part_of(job, run_at(job, past)) == part)
			past++;

		struct run_range runs = { run_at(job, first), past - first };
		TRY(segment_builder_absorb(builder, runs, true, &count));
		if (count < job->sources->len)
			return error_new(ERROR_LIMIT,
					 "a part has more stacks than a segment holds");
		TRY(segment_builder_write(builder, runs,
					  job->is_split ? part : source_at(job, 0)->shard,
					  job->segments));
		if (!job->is_split && part)
			g_array_index(job->segments, struct new_segment, job->segments->len - 1)
				.object.level = LEVEL_FULL_SEGMENT;
	}
	return NULL;
}

/*
 * Every query of their time reads the runs that are apart. A few of them get a segment of their
 * own, which is merged no more, so that they do not cost the dictionary of all others.
 */
static bool has_few_apart_runs(const CompactionJob *job)
{
	unsigned apart = 0;

	for (unsigned i = 0; i < job->old_runs->len; i++)
		apart += run_at(job, i)->apart != NOT_APART;
	return source_at(job, 0)->level != LEVEL_PACK && apart > 0 &&
	       apart <= job->old_runs->len / FEW_RUNS_SHARE;
}

/*
 * A merge reserves its space ahead. Packs shrink by an unknown factor, so their segment reserves
 * as it grows. So does one that is written anew, for dead data must go even if space is short.
 */
static struct error *begin_reserving(CompactionJob *job)
{
	Reservation *reservation = &job->context.reservation;

	if (source_at(job, 0)->level == LEVEL_PACK)
		reservation->replaced_bytes = stored_objects_size(job->sources);
	if (source_at(job, 0)->level == LEVEL_PACK || job->sources->len == 1)
		return NULL;

	g_autoptr(Error) err = reservation_try_grow(reservation, stored_objects_size(job->sources));
	return err ? error_new(ERROR_CONFLICT, "the room for a merge has been taken") : NULL;
}

/* Sets *is_full in place of writing anything, if the first source can be merged with no other. */
static struct error *write_segments(CompactionJob *job, bool *is_full)
{
	const struct stored_object *first = source_at(job, 0);
	g_autoptr(SegmentBuilder) builder = NULL;

	if (first->level == LEVEL_PACK)
		builder = segment_builder_new(&job->context);
	else
		TRY(plan_merge(job, &builder));
	*is_full = first->level != LEVEL_PACK && job->sources->len == 1 && !job->is_split &&
		   !first->has_dead_data;
	if (*is_full || job->old_runs->len == 0)
		return NULL;
	TRY(begin_reserving(job));
	if (!job->is_split && !has_few_apart_runs(job))
		return segment_builder_write(builder, all_runs(job), first->shard, job->segments);
	g_clear_pointer(&builder, segment_builder_free);
	return write_parts(job);
}

static struct error *add_segment(CompactionJob *job, Transaction *transaction,
				 struct new_segment *segment, const GArray *source_days)
{
	struct stored_object *object = &segment->object;

	object->first_arrival = INT64_MAX;
	object->last_arrival = INT64_MIN;
	for (unsigned i = 0; i < job->sources->len; i++) {
		object->first_arrival =
			MIN(object->first_arrival, source_at(job, i)->first_arrival);
		object->last_arrival = MAX(object->last_arrival, source_at(job, i)->last_arrival);
	}
	TRY(catalog_add_object(transaction, object));
	for (unsigned i = 0; i < segment->runs->len; i++)
		TRY(catalog_add_run(transaction, object->id,
				    &g_array_index(segment->runs, struct stored_run, i)));
	TRY(catalog_add_segment_days(transaction, object->id, source_days));
	return stored_object_add_module_uses(transaction, segment->modules, object->id);
}

static struct error *swap_in(CompactionJob *job)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(job_slot_commit_lock(job->context.slot));
	g_autoptr(Transaction) transaction = NULL;
	g_autoptr(GArray) days = segment_days_new();

	TRY(transaction_begin(job->store->catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(catalog_list_days_of_sources(transaction, job->sources, days));
	for (unsigned i = 0; i < job->sources->len; i++)
		TRY(catalog_delete_object(transaction, source_at(job, i)));
	for (unsigned i = 0; i < job->segments->len; i++)
		TRY(add_segment(job, transaction,
				&g_array_index(job->segments, struct new_segment, i), days));
	TRY(transaction_wait(transaction));
	job->is_committing = true;
	reservation_cover_sources(&job->context.reservation, stored_objects_size(job->sources));
	return store_commit_retiring(job->store, &transaction, job->sources);
}

static struct error *replace_sources(CompactionJob *job)
{
	bool is_full = false;

	TRY(list_runs(job));
	if (job->old_runs->len)
		TRY(write_segments(job, &is_full));
	return is_full ? mark_object(job->store, source_at(job, 0), OBJECT_FULL) : swap_in(job);
}

/* Sets damaged if the error is the fault of that source. */
static struct error *try_job(Store *store, GArray *sources, JobSlot *slot,
			     struct job_outcome *outcome, const struct stored_object **damaged)
{
	g_auto(CompactionJob) job = {
		.context = { store, slot, sources, .reservation = { store, SPACE_SEGMENT } },
		.store = store,
		.sources = sources,
		.old_runs = stored_runs_new(),
		.segments = new_segments_new(),
	};
	struct error *err = replace_sources(&job);
	bool unreadable = err && (err->code == ERROR_DAMAGED || err->code == ERROR_INVALID ||
				  (err->code == ERROR_LIMIT && sources->len == 1));
	bool discards = failed_without_commit(err, job.is_committing);

	*damaged = unreadable ? job.context.reading : NULL;
	for (unsigned i = 0; discards && i < job.segments->len; i++)
		log_as_warning(objects_delete(
			store->objects,
			g_array_index(job.segments, struct new_segment, i).object.name));
	if (!err && source_at(&job, 0)->level == LEVEL_PACK)
		outcome->chunks = job.old_runs->len;
	outcome->was_split = job.is_split;
	return err;
}

static bool evict_sources(Store *store, const GArray *sources)
{
	bool forgotten = false;
	for (unsigned i = 0; i < sources->len; i++)
		forgotten |= objects_evict(store->objects, stored_object_at(sources, i)->name);
	return forgotten;
}

/* On a disk that something else has filled, each small segment makes room for a larger one. */
static bool fewer_sources_may_fit(const struct error *err, const GArray *sources)
{
	bool packs = stored_object_at(sources, 0)->level == LEVEL_PACK;

	return sources->len > 1 &&
	       (err->code == ERROR_LIMIT || (packs && err->code == ERROR_NO_SPACE));
}

struct error *compaction_job_run(Store *store, GArray *sources, JobSlot *slot,
				 struct job_outcome *outcome)
{
	const struct stored_object *damaged;
	g_autoptr(Error) err = try_job(store, sources, slot, outcome, &damaged);
	while (err && fewer_sources_may_fit(err, sources)) {
		error_free(err);
		err = try_job(store, g_array_set_size(sources, sources->len / 2), slot, outcome,
			      &damaged);
	}
	/* The mark is permanent and holds for every collector, so a cached copy is no proof. */
	if (damaged && evict_sources(store, sources)) {
		error_free(err);
		err = try_job(store, sources, slot, outcome, &damaged);
	}
	if (!err || !damaged)
		return g_steal_pointer(&err);

	/* A source that retention has just removed reads as damaged too, and this finds it gone. */
	TRY(mark_object(store, damaged, OBJECT_DAMAGED));
	log_warning("%s is damaged and stays as it is: %s", damaged->name, err->message);
	return NULL;
}
