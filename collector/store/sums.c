/*
 * Chooses which segments become sums, by age or for room, and which sums segments are merged. One
 * such job runs at a time, so that the room kept free for it is enough.
 */
#include <inttypes.h>

#include "collector/catalog/rollups.h"
#include "collector/store/store_private.h"
#include "shared/log.h"

enum {
	SOURCES_MAX = 64,
	BATCH_BYTES_MAX = 64 << 20,
	/* Sums are small, and mostly dictionary, so merging pays sooner than for segments. */
	SUMS_TIER_RATIO = 3,
	SMALL_SUMS_BYTES = 4 << 20,
	/* Retention removes whole objects, so none may be a large part of the time or the space. */
	RETENTION_PARTS = 16,
	/* Under --max-disk, the newest samples keep this part of the room for data. */
	SAMPLES_SHARE = 8,
	/* After so many failures in a row, the oldest samples go without sums. */
	ATTEMPTS_MAX = 4,
};

/* Who wants the work done. */
enum occasion {
	IN_BACKGROUND, /* it leaves claimed objects to their jobs */
	ON_REQUEST,    /* also merges that gain little */
	FOR_A_WRITE,
};

static bool arrived_together(const Store *store, const struct stored_object *first,
			     const struct stored_object *last)
{
	return last->last_arrival - first->first_arrival <=
	       store->options.retain_sums_ns / RETENTION_PARTS;
}

/* How many of count objects from first on agree in the days for which they are rolled up. */
static struct error *count_alike(Transaction *transaction, const GArray *objects, unsigned first,
				 unsigned *count)
{
	g_autoptr(GArray) days = segment_days_new();
	g_autoptr(GArray) one = g_array_new(false, false, sizeof(struct stored_object));

	for (unsigned i = 0; *count > 1 && i < *count; i++) {
		g_array_append_vals(g_array_set_size(one, 0), stored_object_at(objects, first + i),
				    1);

		g_autoptr(Error) err = catalog_list_days_of_sources(transaction, one, days);
		if (err && err->code != ERROR_CONFLICT)
			return g_steal_pointer(&err);
		if (err)
			*count = i;
	}
	return NULL;
}

/* Leaves job->size 0 if another job has claimed a source. */
static struct error *run_job(Store *store, enum occasion occasion, struct sums_job *job)
{
	g_autoptr(Claim) claim = NULL;

	if (occasion == IN_BACKGROUND) {
		TRY(store_claim(store, job->sources, &claim));
		if (!claim)
			return NULL;
	}

	int64_t epoch = store->lease ? lease_begin_reading(store->lease) : 0;
	struct error *err = sums_job_run(store, job);
	/* A cached copy is no proof of damage. */
	if (job->damaged && objects_evict(store->objects, job->damaged->name)) {
		error_free(err);
		err = sums_job_run(store, job);
	}
	if (store->lease)
		lease_end_reading(store->lease, epoch);
	return err;
}

struct samples_goal {
	const char *reason;
	int64_t before_ns;
	uint64_t bytes; /* the job stops adding sources once it has so many */
	bool for_room;
};

/* The bytes of samples that may become sums before any sums go, to free the wanted bytes. */
static uint64_t spare_samples(const struct object_totals *totals, uint64_t wanted)
{
	uint64_t data = totals->segment_bytes + totals->sums_bytes + totals->rollup_bytes;
	int64_t kept = (int64_t)((data - MIN(data, wanted)) / SAMPLES_SHARE);

	return totals->sums_bytes ? (uint64_t)MAX(0, totals->segment_bytes - kept) : UINT64_MAX;
}

static unsigned batch_length(Store *store, const GArray *oldest, struct samples_goal goal,
			     uint64_t spare)
{
	uint64_t bytes_max = MIN(spare, MIN(BATCH_BYTES_MAX, space_for_sums(store)));
	const struct stored_object *first = stored_object_at(oldest, 0);
	uint64_t bytes = first->size;
	unsigned count = 1;

	/* A segment from before the limit was set may be far larger than its part. */
	if (MIN(bytes, store->sample_capacity / RETENTION_PARTS) > spare)
		return 0;
	/* Alone, a segment shows whether the failures are its fault. */
	if (store->sums.failures || first->level == LEVEL_PACK)
		return 1;
	for (; count < oldest->len && bytes < goal.bytes; count++) {
		const struct stored_object *next = stored_object_at(oldest, count);

		bytes += next->size;
		if (bytes > bytes_max || next->level == LEVEL_PACK ||
		    !arrived_together(store, first, next))
			break;
	}
	return count;
}

static struct error *choose_samples(Store *store, struct samples_goal goal, GArray *sources)
{
	g_autoptr(Transaction) transaction = NULL;
	struct object_totals totals = { 0 };

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_oldest_objects(transaction, goal.before_ns, OBJECTS_SETTLED_SAMPLES,
					SOURCES_MAX, sources));
	if (sources->len == 0)
		return NULL;
	if (goal.for_room)
		TRY(catalog_get_object_totals(transaction, &totals));

	unsigned count = batch_length(store, sources, goal, spare_samples(&totals, goal.bytes));
	TRY(count_alike(transaction, sources, 0, &count));
	g_array_set_size(sources, count);
	return NULL;
}

static void log_sums(const char *reason, const struct sums_job *job)
{
	const GArray *sources = job->sources;
	g_autofree char *until =
		format_time(stored_object_at(sources, sources->len - 1)->last_arrival);
	uint64_t samples = 0;

	for (unsigned i = 0; i < sources->len; i++)
		samples += stored_object_at(sources, i)->samples;
	log_info("%s: kept only sums of %" PRIu64 " samples that arrived up to %s (%" PRIu64
		 " bytes in place of %" PRIu64 ")",
		 reason, samples, until, job->size, stored_objects_size(sources));
}

static void count_failure(Store *store, const struct error *err, bool hopeless,
			  struct sums_step *step)
{
	step->result =
		hopeless || ++store->sums.failures >= ATTEMPTS_MAX ? SUMS_GIVEN_UP : SUMS_FAILED;
	log_warning("%s: the oldest samples %s: %s", step->reason,
		    step->result == SUMS_FAILED ? "could not be summed" : "go without sums",
		    err->message);
	if (step->result == SUMS_GIVEN_UP)
		store->sums.failures = 0;
}

/* A source that another job has replaced reads as damaged too. */
static bool is_gone(Store *store, const struct stored_object *object)
{
	g_autoptr(Transaction) transaction = NULL;
	bool found = true;

	error_free(transaction_begin(store->catalog, TRANSACTION_READ, &transaction)
			   ?: catalog_has_object(transaction, object->name, &found));
	return !found;
}

/* Replaces one batch of the oldest samples. */
static struct error *sum_samples(Store *store, enum occasion occasion, struct samples_goal goal,
				 struct sums_step *step)
{
	g_autoptr(GArray) sources = stored_objects_new();
	struct sums_job job = { sources, .least_sources = 1 };

	TRY(choose_samples(store, goal, sources));
	if (sources->len == 0)
		return NULL;

	bool is_pack = stored_object_at(sources, 0)->level == LEVEL_PACK;
	g_autoptr(Error) err = is_pack ? error_new(ERROR_DAMAGED, "their pack is damaged")
				       : run_job(store, occasion, &job);
	*step = (struct sums_step){ SUMS_WRITTEN, goal.reason, OBJECTS_SETTLED_SAMPLES,
				    goal.before_ns,
				    stored_object_at(sources, sources->len - 1)->last_arrival };
	if (!err && job.size) {
		log_sums(goal.reason, &job);
		store->sums.failures = 0;
	} else if (!err || store_is_catching_up(err) || store->stopping) {
		step->result = SUMS_MUST_WAIT;
	} else if (err->code == ERROR_UNAVAILABLE) {
		return g_steal_pointer(&err);
	} else if (err->code == ERROR_CONFLICT || (job.damaged && is_gone(store, job.damaged))) {
		step->result = SUMS_OVERTAKEN;
	} else {
		count_failure(store, err, is_pack || (job.damaged && sources->len == 1), step);
		if (step->result == SUMS_FAILED && job.lacks_room)
			step->result = SUMS_LACK_ROOM;
	}
	return NULL;
}

/* How many of up to count sums segments from first on are worth merging; 0 for none. */
static unsigned merge_length(Store *store, const GArray *all, unsigned first, unsigned count,
			     uint64_t bytes_max, enum occasion occasion)
{
	uint64_t bytes = 0;
	uint64_t largest = 0;
	unsigned best = 0;

	for (unsigned i = 0; i < count; i++) {
		const struct stored_object *last = stored_object_at(all, first + i);

		bytes += last->size;
		largest = MAX(largest, last->size);
		if (bytes > bytes_max || g_hash_table_contains(store->sums.full, last->name) ||
		    !arrived_together(store, stored_object_at(all, first), last))
			break;
		if (i > 0 && (occasion == ON_REQUEST
				      ? bytes <= SMALL_SUMS_BYTES || bytes >= largest + largest / 4
				      : bytes >= largest * SUMS_TIER_RATIO || i + 1 == SOURCES_MAX))
			best = i + 1;
	}
	return best;
}

static void keep_range(GArray *objects, unsigned first, unsigned count)
{
	g_array_remove_range(g_array_set_size(objects, first + count), 0, first);
}

/* Leaves in all one sums segment that has dead data, or those that are to be merged, or none. */
static struct error *choose_sums(Store *store, enum occasion occasion, GArray *all)
{
	uint64_t bytes_max = MIN(SUMS_BYTES_MAX, space_for_sums(store));
	g_autoptr(Transaction) transaction = NULL;
	unsigned first = 0;
	unsigned count = 0;

	if (store->options.max_disk)
		bytes_max = MIN(bytes_max, store->sample_capacity / RETENTION_PARTS);
	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_sound_sums(transaction, all));
	for (unsigned i = 0; !count && i < all->len; i++) {
		first = i;
		count = stored_object_at(all, i)->has_dead_data;
	}
	for (unsigned i = 0; !count && i < all->len; i++) {
		first = i;
		count = merge_length(store, all, i, MIN(all->len - i, SOURCES_MAX), bytes_max,
				     occasion);
		TRY(count_alike(transaction, all, i, &count));
		count = merge_length(store, all, i, count, bytes_max, occasion);
	}
	keep_range(all, first, count);
	return NULL;
}

static struct error *mark_damaged(Store *store, const struct stored_object *object,
				  const struct error *cause)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_mark_object(transaction, object, OBJECT_DAMAGED));
	TRY(transaction_commit(transaction));
	log_warning("%s is damaged and stays as it is: %s", object->name, cause->message);
	return NULL;
}

static struct error *merge_sums(Store *store, enum occasion occasion, struct sums_step *step)
{
	g_autoptr(GArray) sources = stored_objects_new();

	TRY(choose_sums(store, occasion, sources));
	if (sources->len == 0)
		return NULL;

	struct sums_job job = { sources, .least_sources = MIN(sources->len, 2) };
	g_autoptr(Error) err = run_job(store, occasion, &job);
	if (job.damaged) {
		g_autoptr(Error) cause = err;
		err = mark_damaged(store, job.damaged, cause);
	} else if (err && err->code == ERROR_LIMIT && sources->len < job.least_sources) {
		g_hash_table_add(store->sums.full, g_strdup(stored_object_at(sources, 0)->name));
		g_clear_pointer(&err, error_free);
	} else if (err ? store_is_catching_up(err) : !job.size) {
		return NULL;
	}
	if (err && err->code != ERROR_CONFLICT)
		return g_steal_pointer(&err);
	step->result = SUMS_OVERTAKEN;
	return NULL;
}

struct error *sums_make_room(Store *store, uint64_t bytes, struct sums_step *step)
{
	struct samples_goal goal = { "--max-disk", INT64_MAX, bytes, .for_room = true };
	bool was_free = g_mutex_trylock(&store->sums.lock);

	if (was_free)
		g_mutex_unlock(&store->sums.lock);

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->sums.lock);
	*step = (struct sums_step){ store->stopping ? SUMS_MUST_WAIT
				    : was_free      ? SUMS_NOTHING_TO_DO
						    : SUMS_OVERTAKEN };
	if (step->result != SUMS_NOTHING_TO_DO || !store->options.sums_maker.write)
		return NULL;
	TRY(sum_samples(store, FOR_A_WRITE, goal, step));
	if (step->result == SUMS_NOTHING_TO_DO)
		log_as_warning(error_wrap(merge_sums(store, FOR_A_WRITE, step), "merging sums"));
	return NULL;
}

/* Packs become segments first. If compaction keeps failing, as on a full disk, they have to go. */
static struct error *hurry_packs(Store *store, struct samples_goal goal, struct sums_step *step)
{
	g_autoptr(GArray) packs = stored_objects_new();
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_oldest_objects(transaction, goal.before_ns, OBJECTS_WAITING_PACKS, 1,
					packs));
	if (packs->len == 0)
		return NULL;
	if (store->compaction_failing) {
		g_autoptr(Error) err = error_new(ERROR_FAILED, "their packs cannot be compacted");

		*step = (struct sums_step){ .reason = goal.reason,
					    .kind = OBJECTS_WAITING_PACKS,
					    .due_ns = goal.before_ns,
					    .last_arrival =
						    stored_object_at(packs, 0)->last_arrival };
		count_failure(store, err, false, step);
	}
	store_compact_urgently(store);
	return NULL;
}

static struct error *take_step(Store *store, enum occasion occasion, struct sums_step *step)
{
	struct samples_goal by_age = { "--retain",
				       catalog_now(store->catalog, NULL) - store->options.retain_ns,
				       UINT64_MAX };
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->sums.lock);

	if (store->stopping)
		return NULL;
	if (store->options.retain_sums_ns > store->options.retain_ns) {
		TRY(sum_samples(store, occasion, by_age, step));
		if (step->result == SUMS_NOTHING_TO_DO)
			TRY(hurry_packs(store, by_age, step));
		if (step->result != SUMS_NOTHING_TO_DO)
			return NULL;
	}

	/* On a large disk, sums take longer to make than a write should wait. */
	struct samples_goal ahead = { "--max-disk", INT64_MAX, space_excess(store),
				      .for_room = true };
	if (ahead.bytes)
		TRY(sum_samples(store, occasion, ahead, step));
	return step->result == SUMS_NOTHING_TO_DO ? merge_sums(store, occasion, step) : NULL;
}

struct error *sums_run(Store *store, bool everything)
{
	while (store->prepared && store->options.sums_maker.write) {
		struct sums_step step = { SUMS_NOTHING_TO_DO };
		bool progress = false;

		TRY(take_step(store, everything ? ON_REQUEST : IN_BACKGROUND, &step));
		/* What has failed by itself is tried again in the next round. */
		if (step.result == SUMS_NOTHING_TO_DO || step.result == SUMS_FAILED)
			break;
		g_mutex_lock(&store->space_lock);
		struct error *err = retention_follow_sums(store, &step, &progress);
		g_mutex_unlock(&store->space_lock);
		if (err || !progress)
			return err;
		TRY(space_after_compaction(store));
		error_free(retired_delete(store));
	}
	return NULL;
}

void sums_wait_for_job(Store *store)
{
	g_mutex_lock(&store->sums.lock);
	g_mutex_unlock(&store->sums.lock);
}
