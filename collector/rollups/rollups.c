#include "collector/rollups/rollups.h"

#include "collector/rollups/apart_runs.h"
#include "collector/rollups/rollups_private.h"
#include "shared/log.h"
#include "shared/periodic.h"

/* By then compaction has merged a segment a few times, so its slices are not many and small. */
#define SETTLED_NS (15 * NS_PER_MINUTE)

enum {
	ROUND_US = 10 * G_USEC_PER_SEC,
	AFTER_FAILURE_US = 120 * G_USEC_PER_SEC,
	OTHERS_POLL_US = 100000,
	SOURCES_MAX = 64,
	/* With less, the segments answer as quickly, and a rollup file would only take room. */
	WORTHWHILE_RUNS = 256,
	WORTHWHILE_SAMPLES = 16 << 20,
	/*
	 * So much is rolled up at once, however young. It is also about as much as one job takes.
	 */
	URGENT_RUNS = 20000,
	URGENT_SAMPLES = 256 << 20,
	FILE_BYTES_MAX = 1 << 30,
	/* Under --max-disk, a file must fit into the space that retention keeps free. */
	MAX_DISK_PER_FILE = 128,
	/* An older file joins a merge if it is at most so many times as large as the newer ones. */
	MERGE_RATIO = 3,
	SHARE_OF_MEMORY = 6,
};

struct rollups {
	struct query_context context;
	Periodic *thread;
	atomic_bool stopping;
	GMutex working;
	GHashTable *unreadable; /* the names of segments; under working */
	bool failing;           /* only the thread uses this */
};

/* What one step of the work has come to. */
enum progress {
	PROGRESS_NONE,
	PROGRESS_MADE,
	PROGRESS_BLOCKED, /* another job has claimed what is to be done */
};

static struct error *list_days_to_redo(const Rollups *rollups, Transaction *transaction,
				       GArray *days)
{
	return catalog_list_days_to_redo(transaction, catalog_now(rollups->context.catalog, NULL),
					 g_array_set_size(days, 0));
}

static struct error *reset_stale_days(const Rollups *rollups)
{
	g_autoptr(GArray) days = g_array_new(false, false, sizeof(int64_t));
	g_autoptr(Transaction) transaction = NULL;

	/* A reader looks first, because a writing transaction holds up ingest. */
	TRY(transaction_begin(rollups->context.catalog, TRANSACTION_READ, &transaction));
	TRY(list_days_to_redo(rollups, transaction, days));
	if (days->len == 0)
		return NULL;
	g_clear_pointer(&transaction, transaction_free);
	TRY(transaction_begin(rollups->context.catalog, TRANSACTION_WRITE, &transaction));
	TRY(list_days_to_redo(rollups, transaction, days));
	for (unsigned i = 0; i < days->len; i++)
		TRY(catalog_reset_day(transaction, g_array_index(days, int64_t, i)));
	return transaction_commit(transaction);
}

static RollupJob job_of(const Rollups *rollups, GArray *sources)
{
	return (RollupJob){ rollups->context,
			    store_options_of(rollups->context.store)->memory / SHARE_OF_MEMORY,
			    sources };
}

/* Leaves the segments of one job, or none if they may wait. */
static struct error *choose_segments(const Rollups *rollups, bool on_request, GArray *segments)
{
	int64_t settled_ns = catalog_now(rollups->context.catalog, NULL) - SETTLED_NS;
	g_autoptr(Transaction) transaction = NULL;
	uint64_t runs = 0, samples = 0;
	unsigned count = 0;
	bool due = on_request;

	TRY(transaction_begin(rollups->context.catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_unrolled_segments(
		transaction, SOURCES_MAX + g_hash_table_size(rollups->unreadable), segments));
	while (count < segments->len && runs < URGENT_RUNS && samples < URGENT_SAMPLES) {
		const struct stored_object *segment = stored_object_at(segments, count);
		int64_t own_runs = 0;

		if (g_hash_table_contains(rollups->unreadable, segment->name)) {
			g_array_remove_index(segments, count);
			continue;
		}
		TRY(catalog_count_runs(transaction, segment->id, &own_runs));
		runs += own_runs;
		samples += segment->samples;
		due |= segment->first_arrival <= settled_ns;
		count++;
	}

	bool worthwhile =
		runs >= WORTHWHILE_RUNS || samples >= WORTHWHILE_SAMPLES || count >= SOURCES_MAX;
	g_array_set_size(segments,
			 worthwhile && (due || runs >= URGENT_RUNS || samples >= URGENT_SAMPLES)
				 ? count
				 : 0);
	return NULL;
}

/* Leaves out the segments that other jobs have claimed, which compaction mostly has some of. */
static struct error *claim_each(Store *store, GArray *segments, GPtrArray *claims)
{
	for (unsigned i = segments->len; i-- > 0;) {
		g_autoptr(GArray) one = g_array_new(false, false, sizeof(struct stored_object));
		Claim *claim = NULL;

		TRY(store_claim(store, g_array_append_vals(one, stored_object_at(segments, i), 1),
				&claim));
		if (claim)
			g_ptr_array_add(claims, claim);
		else
			g_array_remove_index(segments, i);
	}
	return NULL;
}

static struct error *roll_up(Rollups *rollups, bool on_request, enum progress *progress)
{
	g_autoptr(GArray) segments = stored_objects_new();
	g_autoptr(GPtrArray) claims = g_ptr_array_new_with_free_func((GDestroyNotify)claim_free);
	RollupJob job = job_of(rollups, segments);

	TRY(choose_segments(rollups, on_request, segments));
	*progress = segments->len ? PROGRESS_BLOCKED : PROGRESS_NONE;
	TRY(claim_each(rollups->context.store, segments, claims));
	if (segments->len == 0)
		return NULL;
	*progress = PROGRESS_MADE;
	for (unsigned i = 0; i < segments->len; i++)
		TRY(apart_runs_mark(rollups->context.catalog, stored_object_at(segments, i)));

	g_autoptr(Error) err = rollup_job_run(&job, roll_up_segments);
	if (!err || err->code != ERROR_DAMAGED)
		return g_steal_pointer(&err);

	const char *name = stored_object_at(segments, job.reading)->name;
	log_warning("%s is damaged, and is not rolled up: %s", name, err->message);
	objects_evict(store_objects(rollups->context.store), name);
	g_hash_table_add(rollups->unreadable, g_strdup(name));
	return NULL;
}

struct slice_count {
	int64_t latest_day;
	unsigned slices, days;
};

static struct error *count_slice(void *context, const struct slice_address *slice)
{
	struct slice_count *count = context;

	count->days += count->slices++ == 0 || slice->day != count->latest_day;
	count->latest_day = slice->day;
	return NULL;
}

static uint64_t largest_merge(Store *store)
{
	uint64_t max_disk = store_options_of(store)->max_disk;

	return MIN(MIN(FILE_BYTES_MAX, store_spare_bytes(store) / 2),
		   max_disk ? max_disk / MAX_DISK_PER_FILE : UINT64_MAX);
}

/* Leaves the newest files that are worth merging, the newest first. */
static void keep_files_to_merge(const Rollups *rollups, bool on_request, GArray *files)
{
	uint64_t bytes_max = largest_merge(rollups->context.store);
	uint64_t bytes = 0;
	unsigned count = 0;

	while (count < MIN(files->len, SOURCES_MAX)) {
		const struct stored_object *file = stored_object_at(files, count);

		if (file->level == LEVEL_FULL_ROLLUPS || file->size > bytes_max / 2) {
			g_array_remove_index(files, count);
			continue;
		}
		if (bytes + file->size > bytes_max ||
		    (count > 0 && !on_request && !file->has_dead_data &&
		     file->size > MERGE_RATIO * bytes))
			break;
		bytes += file->size;
		count++;
	}
	g_array_set_size(files, count);
}

/* A file by itself is written anew if it has dead data, or several slices of one day. */
static struct error *keep_file_to_rewrite(const Rollups *rollups, Transaction *transaction,
					  GArray *files)
{
	while (files->len) {
		const struct stored_object *file = stored_object_at(files, files->len - 1);
		struct slice_count count = { 0 };

		if (!file->has_dead_data && file->level == LEVEL_ROLLUPS &&
		    file->size <= store_spare_bytes(rollups->context.store) / 2)
			TRY(catalog_list_slices_of_file(transaction, file->id, count_slice,
							&count));
		if (file->has_dead_data || count.slices > count.days) {
			g_array_remove_range(files, 0, files->len - 1);
			break;
		}
		g_array_set_size(files, files->len - 1);
	}
	return NULL;
}

static struct error *choose_files(const Rollups *rollups, bool on_request, GArray *files)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(rollups->context.catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_rollup_files(transaction, files));
	keep_files_to_merge(rollups, on_request, files);
	if (files->len > 1)
		return NULL;
	TRY(catalog_list_rollup_files(transaction, g_array_set_size(files, 0)));
	return keep_file_to_rewrite(rollups, transaction, files);
}

static struct error *mark_full(const Rollups *rollups, const struct stored_object *file)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(rollups->context.catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_mark_object(transaction, file, OBJECT_FULL));
	return transaction_commit(transaction);
}

/* Its days are rolled up anew. */
static struct error *remove_file(const Rollups *rollups, const struct stored_object *file)
{
	g_autoptr(GArray) one = g_array_new(false, false, sizeof(struct stored_object));
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(rollups->context.catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_make_file_stale(transaction, file->name));
	TRY(catalog_delete_object(transaction, file));
	return store_commit_retiring(rollups->context.store, &transaction,
				     g_array_append_vals(one, file, 1));
}

/* Takes err, and sees to it that the same merge is not chosen again. */
static struct error *after_failed_merge(const Rollups *rollups, const RollupJob *job,
					struct error *taken)
{
	g_autoptr(Error) err = taken;
	const struct stored_object *oldest =
		stored_object_at(job->sources, MIN(job->sources->len, 2) - 1);

	if (err->code == ERROR_DAMAGED) {
		log_warning("%s is damaged, and is made anew from the segments: %s",
			    stored_object_at(job->sources, job->reading)->name, err->message);
		return remove_file(rollups, stored_object_at(job->sources, job->reading));
	}
	if (err->code != ERROR_LIMIT && err->code != ERROR_NO_SPACE)
		return g_steal_pointer(&err);
	if (job->sources->len == 1 && oldest->has_dead_data)
		return remove_file(rollups, oldest);
	return err->code == ERROR_LIMIT ? mark_full(rollups, oldest) : g_steal_pointer(&err);
}

static struct error *merge(Rollups *rollups, bool on_request, enum progress *progress)
{
	g_autoptr(GArray) files = stored_objects_new();
	g_autoptr(Claim) claim = NULL;
	RollupJob job = job_of(rollups, files);

	TRY(choose_files(rollups, on_request, files));
	if (files->len == 0)
		return NULL;
	TRY(store_claim(rollups->context.store, files, &claim));
	*progress = claim ? PROGRESS_MADE : PROGRESS_BLOCKED;
	if (!claim)
		return NULL;

	struct error *err = rollup_job_run(&job, merge_rollup_files);
	/* With more than two, it is not known which is too large. */
	if (err && err->code == ERROR_LIMIT && files->len > 2) {
		error_free(err);
		job = job_of(rollups, g_array_set_size(files, 2));
		err = rollup_job_run(&job, merge_rollup_files);
	}
	return err ? after_failed_merge(rollups, &job, err) : NULL;
}

/* A request merges last, so that it writes the largest file once. */
static struct error *take_step(Rollups *rollups, bool on_request, enum progress *progress)
{
	enum progress merged = PROGRESS_NONE;

	TRY(reset_stale_days(rollups));

	struct error *err = roll_up(rollups, on_request, progress);
	if (!on_request || err || *progress == PROGRESS_NONE) {
		struct error *failure = merge(rollups, on_request, &merged);

		if (err)
			error_free(failure);
		err = err ?: failure;
	}
	if (*progress != PROGRESS_MADE && merged != PROGRESS_NONE)
		*progress = merged;
	return err;
}

static struct error *update(Rollups *rollups, bool on_request)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&rollups->working);

	while (!rollups->stopping) {
		enum progress progress = PROGRESS_NONE;
		g_autoptr(Error) err = take_step(rollups, on_request, &progress);

		/* On a conflict, a source has changed: choose again. */
		if (err && err->code != ERROR_CONFLICT)
			return g_steal_pointer(&err);
		if (progress == PROGRESS_NONE ||
		    (!on_request && (err || progress == PROGRESS_BLOCKED)))
			break;
		if (err || progress == PROGRESS_BLOCKED)
			g_usleep(OTHERS_POLL_US);
	}
	return NULL;
}

static int64_t run_round(void *context)
{
	Rollups *rollups = context;
	g_autoptr(Error) err = update(rollups, false);
	bool repeated = rollups->failing;

	rollups->failing = err != NULL;
	if (err && !repeated)
		log_warning("rolling up: %s", err->message);
	return err ? AFTER_FAILURE_US : ROUND_US;
}

struct error *rollups_update(Rollups *rollups)
{
	g_autoptr(Error) err = update(rollups, true);

	if (rollups->stopping)
		return error_new(ERROR_UNAVAILABLE, "the collector is shutting down");
	/* Without room for rollups, the segments still answer. */
	return err && err->code == ERROR_NO_SPACE ? NULL : g_steal_pointer(&err);
}

Rollups *rollups_new(struct query_context context)
{
	Rollups *rollups = g_new0(Rollups, 1);

	rollups->context = context;
	rollups->unreadable = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_mutex_init(&rollups->working);
	periodic_start(&(struct periodic_options){ "rollups", run_round, rollups, ROUND_US },
		       &rollups->thread);
	return rollups;
}

void rollups_stop(Rollups *rollups)
{
	rollups->stopping = true;
	periodic_stop(rollups->thread);
}

void rollups_free(Rollups *rollups)
{
	if (!rollups)
		return;
	rollups_stop(rollups);
	periodic_free(rollups->thread);
	g_hash_table_unref(rollups->unreadable);
	g_mutex_clear(&rollups->working);
	g_free(rollups);
}
