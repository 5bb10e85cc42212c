/*
 * Removes the data that arrived first, when it is too old or its space is needed, and then the
 * symbol files that no segment refers to. sums.c first keeps what it can as sums.
 */
#include <inttypes.h>

#include "collector/catalog/pods.h"
#include "collector/catalog/retention.h"
#include "collector/objects/disk_space.h"
#include "collector/store/store_private.h"
#include "shared/log.h"
#include "shared/units.h"

/* A stream that may go on keeps its row for longer: without it, its past would read as missing. */
#define UNFINISHED_STREAM_LASTS_NS (NS_PER_SECOND * 7 * 24 * 3600)

/* An agent offers a module again after some hours, for as long as it is sampled. */
#define OFFER_LASTS_NS (NS_PER_SECOND * 24 * 3600)

/* The search for expired pods reads a row of each stream of their hosts. */
#define POD_EXPIRY_INTERVAL_NS (10 * NS_PER_MINUTE)

enum {
	/* Ingest waits for each of these commits, which take as long as the objects have runs. */
	REMOVAL_BATCH = 256,
	REMOVAL_BATCH_BYTES = 64 << 20,
	REMOVAL_COMMIT_ROOM = 512 << 10,
	POD_REMOVAL_US = 50000,
	/*
	 * Rollup files keep the sums of removed data for a while. Beyond this part they go first.
	 */
	ROLLUPS_SHARE_MAX = 2,
};

struct removal {
	const char *reason;
	enum object_kind kind;
	int64_t before_ns;
	uint64_t wanted_bytes;
	/* These are filled in. */
	bool conflicted;
	uint64_t objects, bytes, samples, summed_samples;
	int64_t last_arrival;
};

static struct error *remove_rows(Store *store, Transaction *transaction, const GArray *objects)
{
	g_autoptr(GArray) times_of_sums = range_edits_new();

	TRY(expired_ranges_drop_deleted_sums(transaction, objects));
	TRY(expired_ranges_add_objects(store, transaction, objects, EXPIRED_WHOLLY));
	for (unsigned i = 0; i < objects->len; i++) {
		const struct stored_object *object = stored_object_at(objects, i);

		if (object->level == LEVEL_SUMS)
			TRY(catalog_list_object_times(transaction, object->id, times_of_sums));
		TRY(catalog_expire_object(transaction, object, catalog_now(store->catalog, NULL)));
	}
	return expired_ranges_trim_sums(transaction, times_of_sums);
}

static struct error *commit_then_delete(Store *store, const GArray *objects)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(remove_rows(store, transaction, objects));
	return store_commit_retiring(store, &transaction, objects);
}

/* After a crash in between, the objects read as damaged until the next removal takes them. */
static struct error *delete_then_commit(Store *store, const GArray *objects)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(remove_rows(store, transaction, objects));
	for (unsigned i = 0; i < objects->len; i++) {
		const char *name = stored_object_at(objects, i)->name;

		if (!pin_table_is_pinned(store->pins, name))
			TRY(objects_delete(store->objects, name));
	}
	return transaction_commit(transaction);
}

static bool would_free_room_to_commit(Store *store, const GArray *objects)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < objects->len; i++) {
		const struct stored_object *object = stored_object_at(objects, i);

		if (!pin_table_is_pinned(store->pins, object->name))
			bytes += MAX(object->size, DISK_BLOCK);
	}
	return !store->options.has_remote && bytes >= REMOVAL_COMMIT_ROOM;
}

static struct error *remove_objects(Store *store, const GArray *objects)
{
	struct error *err = commit_then_delete(store, objects);

	if (!err || err->code != ERROR_NO_SPACE || !would_free_room_to_commit(store, objects))
		return err;
	error_free(err);

	/* A full disk has no room for the commit until the files are gone, and would stay full. */
	pin_table_pause_lookups(store->pins);
	err = delete_then_commit(store, objects);
	pin_table_resume_lookups(store->pins);
	for (unsigned i = 0; !err && i < objects->len; i++)
		pin_table_retire(store->pins, stored_object_at(objects, i)->name,
				 stored_object_at(objects, i)->size);
	return err;
}

static struct error *list_oldest(Store *store, const struct removal *removal, GArray *objects)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return catalog_list_oldest_objects(transaction, removal->before_ns, removal->kind,
					   REMOVAL_BATCH, objects);
}

static void count_removed(struct removal *removal, const struct stored_object *object)
{
	removal->objects++;
	removal->bytes += object->size;
	*(object->level == LEVEL_SUMS ? &removal->summed_samples : &removal->samples) +=
		object->samples;
	removal->last_arrival = object->last_arrival;
}

/* Removes what arrived before before_ns, oldest first, until the wanted bytes are gone. */
static struct error *remove_oldest(Store *store, struct removal *removal)
{
	while (removal->bytes < removal->wanted_bytes) {
		g_autoptr(GArray) objects = stored_objects_new();
		uint64_t wanted = MIN(removal->wanted_bytes - removal->bytes, REMOVAL_BATCH_BYTES);
		unsigned count = 0;

		TRY(list_oldest(store, removal, objects));
		for (uint64_t chosen = 0; count < objects->len && chosen < wanted;)
			chosen += stored_object_at(objects, count++)->size;
		if (count == 0)
			break;

		/* On a conflict, compaction or another collector has replaced one of them. */
		g_autoptr(Error) err = remove_objects(store, g_array_set_size(objects, count));
		if (err && err->code != ERROR_CONFLICT)
			return g_steal_pointer(&err);
		/* The caller has to measure the space again. */
		if (err && removal->wanted_bytes != UINT64_MAX) {
			removal->conflicted = true;
			break;
		}
		for (unsigned i = 0; !err && i < count; i++)
			count_removed(removal, stored_object_at(objects, i));
	}
	return NULL;
}

static struct error *remove_and_log(Store *store, struct removal *removal)
{
	struct error *err = remove_oldest(store, removal);

	if (!removal->objects)
		return err;

	g_autofree char *until = format_time(removal->last_arrival);
	g_autoptr(GString) what = g_string_new(NULL);
	if (removal->samples || !removal->summed_samples)
		g_string_append_printf(what, "%" PRIu64 " samples%s", removal->samples,
				       removal->summed_samples ? " and " : "");
	if (removal->summed_samples)
		g_string_append_printf(what, "the sums of %" PRIu64 " samples",
				       removal->summed_samples);
	g_string_append_printf(what, " that arrived up to %s", until);
	log_info("%s: removed %s (%" PRIu64 " bytes in %" PRIu64 " objects)", removal->reason,
		 removal->kind == OBJECTS_ROLLUPS ? "rollup files" : what->str, removal->bytes,
		 removal->objects);
	return err;
}

static struct error *has_streams_to_expire(Store *store, struct stream_cutoffs cutoffs, bool *found)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return catalog_has_streams_to_expire(transaction, cutoffs, found);
}

static struct error *expire_streams(Store *store, int64_t now_ns, int64_t before_ns)
{
	struct stream_cutoffs cutoffs = { before_ns, now_ns - UNFINISHED_STREAM_LASTS_NS };
	g_autoptr(Transaction) transaction = NULL;
	bool found = false;

	/* A reader looks first, because a writing transaction holds up ingest. */
	TRY(has_streams_to_expire(store, cutoffs, &found));
	if (!found)
		return NULL;
	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(expired_ranges_add_tombstones(store, transaction, before_ns));
	TRY(catalog_expire_streams(transaction, cutoffs));
	return transaction_commit(transaction);
}

static struct error *list_hosts_with_expired_pods(Store *store, int64_t now_ns, GArray *hosts)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return catalog_list_hosts_with_expired_pods(transaction, now_ns, hosts);
}

/* One commit a round, which ingest waits for. The next rounds take the other hosts. */
static struct error *expire_pods(Store *store, int64_t now_ns)
{
	g_autoptr(GArray) hosts = g_array_new(false, false, sizeof(int64_t));
	g_autoptr(Transaction) transaction = NULL;

	if (g_get_monotonic_time() < store->pods_expire_us)
		return NULL;
	TRY(list_hosts_with_expired_pods(store, now_ns, hosts));
	if (hosts->len == 0) {
		store->pods_expire_us =
			g_get_monotonic_time() +
			MIN(store->options.retain_sums_ns / 8, POD_EXPIRY_INTERVAL_NS) / 1000;
		return NULL;
	}
	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));

	int64_t deadline_us = g_get_monotonic_time() + POD_REMOVAL_US;
	for (unsigned i = 0; i < hosts->len && (i == 0 || g_get_monotonic_time() < deadline_us);
	     i++)
		TRY(catalog_delete_expired_pods(transaction, g_array_index(hosts, int64_t, i),
						now_ns));
	return transaction_commit(transaction);
}

struct error *retention_removable_symbol_bytes(Store *store, Transaction *transaction,
					       int64_t *bytes)
{
	int64_t now_ns = catalog_now(store->catalog, NULL);
	bool recording;

	TRY(catalog_has_active_stream(transaction, now_ns, &recording));
	return catalog_sum_old_symbol_files(transaction,
					    recording ? now_ns - OFFER_LASTS_NS : INT64_MAX, bytes);
}

/*
 * Symbols arrive ahead of their samples, so a file stays while chunks that may need it are still in
 * packs or still being recorded.
 */
static struct error *lower_cutoff(Store *store, Transaction *transaction, int64_t *before_ns)
{
	int64_t now_ns = catalog_now(store->catalog, NULL);
	int64_t oldest_pack = INT64_MAX;
	bool recording;

	TRY(catalog_get_oldest_pack_arrival(transaction, &oldest_pack));
	TRY(catalog_has_active_stream(transaction, now_ns, &recording));
	if (recording || oldest_pack != INT64_MAX)
		*before_ns = MIN(*before_ns, MIN(now_ns, oldest_pack) - OFFER_LASTS_NS);
	return NULL;
}

static struct error *find_unused_symbols(Store *store, int64_t before_ns,
					 struct unused_symbols *unused)
{
	g_autoptr(Transaction) transaction = NULL;
	g_autoptr(GPtrArray) modules = g_ptr_array_new_with_free_func(g_free);

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	TRY(lower_cutoff(store, transaction, &before_ns));
	TRY(catalog_list_unused_modules(transaction, before_ns, modules));
	TRY(retired_get_epoch(store, transaction, &unused->epoch));
	unused->before_ns = before_ns;
	unused->modules = modules->len ? g_steal_pointer(&modules) : NULL;
	return NULL;
}

/* A module may have been offered or sampled since it was found. */
static struct error *remove_symbol_rows(Store *store, struct unused_symbols *unused, GArray *files)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(lower_cutoff(store, transaction, &unused->before_ns));
	TRY(catalog_delete_unused_modules(transaction, unused->before_ns, unused->modules, files));
	return store_commit_retiring(store, &transaction, files);
}

static struct error *remove_symbols_unless_read(Store *store, struct unused_symbols *unused)
{
	g_autoptr(GArray) files = stored_objects_new();
	uint64_t bytes = 0;
	bool in_use = false;

	if (!unused->modules)
		return NULL;
	TRY(retired_in_use(store, unused->epoch, &in_use));
	if (in_use)
		return NULL;
	TRY(remove_symbol_rows(store, unused, files));
	g_clear_pointer(&unused->modules, g_ptr_array_unref);
	for (unsigned i = 0; i < files->len; i++)
		bytes += stored_object_at(files, i)->size;
	if (files->len)
		log_info("removed %u symbol files that no sample refers to (%" PRIu64 " bytes)",
			 files->len, bytes);
	return NULL;
}

/*
 * Removes the unused symbol files not offered since before_ns: at once, or in a later call if a
 * query may still need them. Those that wait keep their epoch, or a steady flow of queries would
 * keep them for ever.
 */
static struct error *remove_unused_symbols(Store *store, int64_t before_ns)
{
	struct unused_symbols *unused = &store->unused_symbols;

	TRY(remove_symbols_unless_read(store, unused));
	if (unused->modules)
		return NULL;
	TRY(find_unused_symbols(store, before_ns, unused));
	return remove_symbols_unless_read(store, unused);
}

struct error *retention_expire(Store *store)
{
	const struct store_options *options = &store->options;
	int64_t now_ns = catalog_now(store->catalog, NULL);
	struct removal removal = { options->retain_sums_ns > options->retain_ns ? "--retain-sums"
										: "--retain",
				   OBJECTS_WITH_RUNS, now_ns - options->retain_sums_ns,
				   UINT64_MAX };

	TRY(remove_and_log(store, &removal));
	TRY(expire_streams(store, now_ns, removal.before_ns));
	TRY(expire_pods(store, now_ns));
	TRY(remove_unused_symbols(store, now_ns - options->retain_ns));
	return removal.objects ? catalog_vacuum(store->catalog) : NULL;
}

/* On a full disk only a larger removal finds room for its commit. */
static struct error *remove_unsummed(Store *store, const struct sums_step *step)
{
	struct removal first = { step->reason, step->kind, step->last_arrival + 1, 1 };
	struct removal more = { step->reason, step->kind, step->due_ns, REMOVAL_COMMIT_ROOM };
	g_autoptr(Error) err = remove_and_log(store, &first);

	return err && err->code == ERROR_NO_SPACE ? remove_and_log(store, &more)
						  : g_steal_pointer(&err);
}

struct error *retention_follow_sums(Store *store, const struct sums_step *step, bool *progress)
{
	*progress = step->result != SUMS_MUST_WAIT;
	if (step->result == SUMS_LACK_ROOM)
		return remove_and_log(
			store, &(struct removal){ "--max-disk", OBJECTS_SUMS, INT64_MAX, 1 });
	if (step->result == SUMS_GIVEN_UP)
		TRY(remove_unsummed(store, step));
	else if (step->result != SUMS_WRITTEN)
		return NULL;
	return remove_unused_symbols(store, step->last_arrival);
}

static struct error *rollups_crowd_out_data(Store *store, bool *crowding)
{
	g_autoptr(Transaction) transaction = NULL;
	struct object_totals totals = { 0 };

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_get_object_totals(transaction, &totals));
	*crowding = (uint64_t)totals.rollup_bytes > store->sample_capacity / ROLLUPS_SHARE_MAX;
	return NULL;
}

struct error *retention_make_room(Store *store, uint64_t bytes, bool *progress)
{
	static const enum object_kind order[] = { OBJECTS_SUMS, OBJECTS_SETTLED_SAMPLES,
						  OBJECTS_ROLLUPS };
	struct removal removal = { "--max-disk", .before_ns = INT64_MAX, .wanted_bytes = bytes };
	struct sums_step step = { SUMS_NOTHING_TO_DO };
	bool crowding = false;

	TRY(rollups_crowd_out_data(store, &crowding));
	if (!crowding)
		TRY(sums_make_room(store, bytes, &step));
	if (step.result != SUMS_NOTHING_TO_DO)
		return retention_follow_sums(store, &step, progress);
	*progress = false;
	for (size_t i = 0; !*progress && i < G_N_ELEMENTS(order); i++) {
		removal.kind = crowding ? OBJECTS_ROLLUPS : order[i];
		TRY(remove_and_log(store, &removal));
		*progress = removal.objects || removal.conflicted;
	}
	if (removal.conflicted)
		return NULL;
	return remove_unused_symbols(store, *progress ? removal.last_arrival : INT64_MAX);
}
