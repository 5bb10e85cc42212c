#include "collector/store/compactor.h"

#include <malloc.h>

#include "collector/store/compaction_job.h"
#include "collector/store/shards.h"
#include "collector/store/store_private.h"

#define NEVER INT64_MIN

enum {
	CORES_MAX = 64,
	JOB_MEMORY_MIN = 4 << 20,
	/* Packs come first, but only this often in a row, or a busy collector would never merge. */
	PACK_JOBS_IN_A_ROW = 12,
	SHARDS_IN_A_TURN = 16,
	SHARDS_IN_A_ROUND = 64,
	OTHERS_POLL_US = 100000,
};

struct compactor {
	Store *store;
	SlotTable *slots;
	GPtrArray *threads;
	GMutex requesting; /* held by compactor_run_all() */
	_Atomic uint64_t chunks;
	_Atomic int64_t request_ns; /* the last arrival that a request waits for, or NEVER */
	atomic_bool hurry_wanted, round_wanted;

	/* Only who has the turn to claim uses these. */
	int64_t hurry_ns; /* the last arrival that ingest waits for, or NEVER */
	uint32_t round_shard;
	unsigned pack_jobs_in_a_row;

	GMutex mutex; /* guards the rest */
	GCond woken, job_ended;
	bool has_work; /* a thread is to look for a job */
	bool paused;   /* by a failure, until the next round */
	GQueue shards; /* that may have segments to merge */
	struct job_result last;
};

/* One look for a job, and the job. */
typedef struct step {
	Compactor *compactor;
	bool for_request;
	GArray *sources; /* empty if it has found no job */
	Claim *claim;
	JobSlot *slot;
	bool has_more_shards;
	bool others_busy; /* with what a request waits for */
} Step;

static Step step_new(Compactor *compactor, bool for_request)
{
	return (Step){ compactor, for_request, stored_objects_new() };
}

static void step_clear(Step *step)
{
	job_slot_free(step->slot);
	claim_free_before_turn(step->claim);
	g_array_unref(step->sources);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Step, step_clear)

void compactor_wake(Compactor *compactor)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&compactor->mutex);

	compactor->has_work = true;
	g_cond_signal(&compactor->woken);
}

static void resume(Compactor *compactor)
{
	g_mutex_lock(&compactor->mutex);
	compactor->paused = false;
	g_mutex_unlock(&compactor->mutex);
	compactor_wake(compactor);
}

void compactor_start_round(Compactor *compactor)
{
	compactor->round_wanted = true;
	resume(compactor);
}

void compactor_hurry(Compactor *compactor)
{
	compactor->hurry_wanted = true;
	slot_table_interrupt(compactor->slots);
	resume(compactor);
}

static void note_shard(Compactor *compactor, uint32_t shard)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&compactor->mutex);

	if (!g_queue_find(&compactor->shards, GUINT_TO_POINTER(shard)))
		g_queue_push_tail(&compactor->shards, GUINT_TO_POINTER(shard));
}

static bool take_shard(Compactor *compactor, uint32_t *shard)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&compactor->mutex);

	if (compactor->shards.length == 0)
		return false;
	*shard = GPOINTER_TO_UINT(g_queue_pop_head(&compactor->shards));
	return true;
}

/* Notes the root, and up to count of the shards after *cursor, which is the root after the last. */
static struct error *note_shards(Compactor *compactor, Transaction *transaction, unsigned count,
				 uint32_t *cursor)
{
	note_shard(compactor, ROOT_SHARD);
	do {
		TRY(catalog_get_next_shard(transaction, *cursor, cursor));
		note_shard(compactor, *cursor);
	} while (*cursor != ROOT_SHARD && --count);
	return NULL;
}

static struct error *heed_wishes(Compactor *compactor, Transaction *transaction)
{
	if (atomic_exchange(&compactor->hurry_wanted, false))
		TRY(catalog_get_newest_pack_arrival(transaction, &compactor->hurry_ns));
	if (atomic_exchange(&compactor->round_wanted, false))
		TRY(note_shards(compactor, transaction, SHARDS_IN_A_ROUND,
				&compactor->round_shard));
	return NULL;
}

static bool may_choose(const Step *step, enum job_kind kind)
{
	return step->sources->len == 0 &&
	       (step->for_request || !slot_table_has_waiting(step->compactor->slots, kind));
}

static struct error *choose_packs(Step *step, const ClaimTurn *turn, int64_t request_ns)
{
	Compactor *compactor = step->compactor;

	if (!may_choose(step, JOB_PACKS))
		return NULL;
	TRY(compaction_choose_packs(compactor->store, turn, MAX(compactor->hurry_ns, request_ns),
				    step->for_request ? request_ns : INT64_MAX, step->sources));
	compactor->pack_jobs_in_a_row += step->sources->len > 0;
	return NULL;
}

static struct error *choose_segments(Step *step, const ClaimTurn *turn,
				     const struct merge_goal *goal)
{
	Compactor *compactor = step->compactor;
	uint32_t shard;

	if (!may_choose(step, JOB_SEGMENTS))
		return NULL;
	compactor->pack_jobs_in_a_row = 0;
	if (!goal->is_hurried)
		TRY(compaction_choose_rewrite(turn, step->sources));
	for (unsigned i = 0; step->sources->len == 0; i++) {
		step->has_more_shards = i == SHARDS_IN_A_TURN;
		if (step->has_more_shards || !take_shard(compactor, &shard))
			break;
		TRY(compaction_choose_merge(compactor->store, turn, shard, goal, step->sources));
		if (step->sources->len)
			note_shard(compactor, shard);
	}
	return NULL;
}

static struct error *choose_sources(Step *step, const ClaimTurn *turn, int64_t request_ns)
{
	Compactor *compactor = step->compactor;
	int64_t oldest_pack_ns = INT64_MAX;

	TRY(catalog_get_oldest_pack_arrival(turn->transaction, &oldest_pack_ns));
	if (oldest_pack_ns > compactor->hurry_ns)
		compactor->hurry_ns = NEVER;

	/* Segments newer than a pack wait for its segment, which would leave a gap between them. */
	struct merge_goal goal = { MIN(oldest_pack_ns, step->for_request ? request_ns : INT64_MAX),
				   request_ns, compactor->hurry_ns != NEVER };
	/* A request merges all at once, when its packs are gone. */
	bool may_merge = oldest_pack_ns > request_ns;

	if (may_merge && compactor->pack_jobs_in_a_row >= PACK_JOBS_IN_A_ROW)
		TRY(choose_segments(step, turn, &goal));
	TRY(choose_packs(step, turn, request_ns));
	return may_merge ? choose_segments(step, turn, &goal) : NULL;
}

static JobSlot *join_line(Compactor *compactor, const GArray *sources)
{
	bool packs = stored_object_at(sources, 0)->level == LEVEL_PACK;
	uint64_t bytes = stored_objects_size(sources);

	return job_slot_new(compactor->slots, packs ? JOB_PACKS : JOB_SEGMENTS, bytes,
			    sources->len > 1 && !packs &&
				    bytes > compaction_batch_bytes(compactor->store));
}

static struct error *choose(Step *step)
{
	Compactor *compactor = step->compactor;
	g_auto(ClaimTurn) turn = { 0 };

	TRY(claim_turn_begin(compactor->store->claims, &turn));

	int64_t request_ns = compactor->request_ns;
	TRY(heed_wishes(compactor, turn.transaction));
	TRY(choose_sources(step, &turn, request_ns));
	if (step->sources->len == 0 && step->for_request)
		TRY(claim_turn_find_busy(&turn, request_ns, &step->others_busy));
	TRY(claim_turn_commit(&turn, step->sources, &step->claim));
	if (step->sources->len)
		step->slot = join_line(compactor, step->sources);
	return NULL;
}

static struct error *run_job(Step *step)
{
	Compactor *compactor = step->compactor;
	uint32_t shard = stored_object_at(step->sources, 0)->shard;
	struct job_outcome outcome = { 0 };

	/* Another thread may find a job too, and again when this one has left the line. */
	compactor_wake(compactor);
	job_slot_wait(step->slot);
	compactor_wake(compactor);

	g_autoptr(Error) err =
		compaction_job_run(compactor->store, step->sources, step->slot, &outcome);
	compactor->chunks += outcome.chunks;
	note_shard(compactor, shard);
	for (unsigned child = 0; outcome.was_split && child < SHARD_CHILDREN; child++)
		note_shard(compactor, shard * SHARD_CHILDREN + 1 + child);
	/* On a conflict, a source has changed or the job has given way: choose again. */
	if (err && err->code != ERROR_CONFLICT)
		return g_steal_pointer(&err);
	return space_after_compaction(compactor->store);
}

static struct error *take_step(Step *step)
{
	Store *store = step->compactor->store;
	int64_t epoch = store->lease ? lease_begin_reading(store->lease) : 0;
	struct error *err = choose(step);

	if (!err && step->sources->len)
		err = run_job(step);
	if (store->lease)
		lease_end_reading(store->lease, epoch);
	g_clear_pointer(&step->slot, job_slot_free);
	g_clear_pointer(&step->claim, err ? claim_free : claim_free_before_turn);
	if (step->sources->len)
		g_cond_broadcast(&step->compactor->job_ended);
	/* A busy collector would otherwise keep a whole round's sources. */
	if (!err && step->sources->len)
		error_free(retired_delete(store));
	/* A dictionary is many small pieces, which the allocator would keep. */
	if (step->sources->len && stored_objects_size(step->sources) >= JOB_MEMORY_MIN / 4)
		malloc_trim(0);
	return err;
}

static bool wait_for_work(Compactor *compactor)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&compactor->mutex);

	while (!compactor->store->stopping && (!compactor->has_work || compactor->paused))
		g_cond_wait(&compactor->woken, &compactor->mutex);
	compactor->has_work = false;
	return !compactor->store->stopping;
}

/* Takes err. Finding nothing to do beside a job that is about to fail is no success. */
static void note_result(Compactor *compactor, const Step *step, struct error *err)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&compactor->mutex);

	if (!err && step->sources->len == 0)
		return;
	compactor->paused |= err != NULL;
	compactor->store->compaction_failing = err != NULL;
	store_report_once(&compactor->last, "compacting", err);
}

static void *work(void *data)
{
	Compactor *compactor = data;

	while (wait_for_work(compactor)) {
		g_auto(Step) step = step_new(compactor, false);

		if (!compactor->store->prepared)
			continue;
		note_result(compactor, &step, take_step(&step));
		if (step.sources->len || step.has_more_shards)
			compactor_wake(compactor);
	}
	return NULL;
}

Compactor *compactor_new(Store *store)
{
	Compactor *compactor = g_new0(Compactor, 1);
	unsigned cores = MIN(g_get_num_processors(), CORES_MAX);

	cores = CLAMP(store->options.memory / 3 / JOB_MEMORY_MIN, 1, cores);
	compactor->store = store;
	compactor->slots = slot_table_new(store, cores);
	compactor->threads = g_ptr_array_new();
	compactor->request_ns = compactor->hurry_ns = NEVER;
	g_mutex_init(&compactor->requesting);
	g_mutex_init(&compactor->mutex);
	g_cond_init(&compactor->woken);
	g_cond_init(&compactor->job_ended);
	/* One more, so that packs do not wait while every core merges. */
	for (unsigned i = 0; i <= cores; i++)
		g_ptr_array_add(compactor->threads, g_thread_new("compaction", work, compactor));
	return compactor;
}

void compactor_stop(Compactor *compactor)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&compactor->mutex);

	g_cond_broadcast(&compactor->woken);
}

void compactor_free(Compactor *compactor)
{
	if (!compactor)
		return;
	for (unsigned i = 0; i < compactor->threads->len; i++)
		g_thread_join(compactor->threads->pdata[i]);
	g_ptr_array_unref(compactor->threads);
	slot_table_free(compactor->slots);
	g_queue_clear(&compactor->shards);
	g_mutex_clear(&compactor->requesting);
	g_mutex_clear(&compactor->mutex);
	g_cond_clear(&compactor->woken);
	g_cond_clear(&compactor->job_ended);
	g_free(compactor);
}

static struct error *begin_request(Compactor *compactor)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t newest_ns = NEVER;

	TRY(transaction_begin(compactor->store->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_get_newest_arrival(transaction, &newest_ns));
	compactor->request_ns = newest_ns;
	return NULL;
}

static struct error *note_all_shards(Compactor *compactor)
{
	g_autoptr(Transaction) transaction = NULL;
	uint32_t cursor = ROOT_SHARD;

	TRY(transaction_begin(compactor->store->catalog, TRANSACTION_READ, &transaction));
	return note_shards(compactor, transaction, UINT_MAX, &cursor);
}

static void wait_for_others(Compactor *compactor)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&compactor->mutex);

	g_cond_wait_until(&compactor->job_ended, &compactor->mutex,
			  g_get_monotonic_time() + OTHERS_POLL_US);
}

/* It works beside the threads, and so meets any lasting failure of theirs itself. */
static struct error *serve_request(Compactor *compactor)
{
	bool saw_all_shards = false;

	TRY(begin_request(compactor));
	while (!compactor->store->stopping) {
		g_auto(Step) step = step_new(compactor, true);

		TRY(take_step(&step));
		if (step.sources->len || (step.others_busy && !step.has_more_shards)) {
			saw_all_shards = false;
			if (step.others_busy)
				wait_for_others(compactor);
		} else if (!step.has_more_shards) {
			if (saw_all_shards)
				break;
			TRY(note_all_shards(compactor));
			saw_all_shards = true;
		}
	}
	return NULL;
}

struct error *compactor_run_all(Compactor *compactor, uint64_t *chunks)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&compactor->requesting);
	uint64_t before = compactor->chunks;
	struct error *err = serve_request(compactor);

	compactor->request_ns = NEVER;
	compactor->store->compaction_failing = err != NULL;
	*chunks = compactor->chunks - before;
	compactor_start_round(compactor);
	return err;
}

SlotTable *store_slots(Store *store)
{
	return store->compactor->slots;
}
