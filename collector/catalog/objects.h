/*
 * Reads and writes the catalog's rows of packs and segments, and of the runs in them. A run is a
 * range of consecutive chunks of one stream. Functions that fill an array append to it.
 */
#pragma once

#include "collector/catalog/catalog.h"

/* Stored: never renumber. */
enum object_level {
	LEVEL_PACK = 0,
	LEVEL_SEGMENT = 1,
	LEVEL_FULL_SEGMENT = 2, /* its dictionary is too large to merge with another */
	LEVEL_SUMS = 3,         /* a segment that has only sums left of its samples */
	LEVEL_ROLLUPS = 4,      /* a rollup file; it has slices in place of runs */
	LEVEL_FULL_ROLLUPS = 5,
};

static inline bool level_is_rollups(enum object_level level)
{
	return level == LEVEL_ROLLUPS || level == LEVEL_FULL_ROLLUPS;
}

/* Why a run is never rolled up. Stored: never renumber. */
enum run_apart {
	NOT_APART = 0,
	APART_BY_TIME = 1,    /* it touches over two days, a time before 1970, or 2262-04-11 */
	APART_BY_OVERLAP = 2, /* another stream may have recorded the same */
	APART_BY_PENDING = 3, /* its stream is pending: see the column of that name */
};

struct stored_object {
	int64_t id;
	char *name;
	enum object_level level;
	uint64_t size, samples;
	int64_t first_arrival, last_arrival;
	int64_t revision;
	bool has_dead_data;
	uint32_t shard;

	/* Only catalog_list_newest_segments() sets these. */
	bool claimed;                                /* in a shared catalog */
	int64_t last_rolled_day, first_unrolled_day; /* -1 if it has no such day */
};

struct stored_run {
	int64_t stream;
	char *labels_and_events; /* of its stream, as one interned text; NULL in a new run */
	uint32_t labels_size;    /* where the events start in that text */
	uint32_t cohort;         /* for the caller's use */
	uint64_t host_hash;      /* of its host's name */
	uint64_t first_sequence, last_sequence;
	uint64_t highest_sequence; /* of its stream */
	uint64_t position, size;
	int64_t start_ns, end_ns;
	enum run_apart apart; /* catalog_add_run() adds APART_BY_TIME by itself */
	GByteArray *digests;  /* chunk_digest() of each chunk, 8 bytes little-endian */
	unsigned source;      /* as given to catalog_list_runs() */
};

/* These arrays free what their elements hold. */
GArray *stored_objects_new(void);
GArray *stored_runs_new(void);

static inline struct stored_object *stored_object_at(const GArray *objects, unsigned index)
{
	return &g_array_index(objects, struct stored_object, index);
}

/* The sum of their sizes. */
uint64_t stored_objects_size(const GArray *objects);

/* Adds the chunks of next, which follow those of run. */
void stored_run_extend(struct stored_run *run, const struct stored_run *next);

/* The digest of a run's first chunk. */
uint64_t run_first_digest(struct span digests);

/* All packs, segments and rollup files, by name. It reads a catalog of any version. */
struct error *catalog_list_objects(Transaction *transaction, GArray *objects);

/* The names of all packs, then of all segments, then of all symbol files. */
struct error *catalog_list_object_names(Transaction *transaction, GPtrArray *names);

/*
 * The candidates for compaction, oldest first. None is damaged, and no pack is claimed in a shared
 * catalog. The segments are of LEVEL_SEGMENT.
 */
struct error *catalog_list_oldest_packs(Transaction *transaction, int64_t until_ns, unsigned limit,
					GArray *packs);
struct error *catalog_list_newest_segments(Transaction *transaction, uint32_t shard, unsigned limit,
					   GArray *segments);

/* The lowest shard after this one that has a LEVEL_SEGMENT, or 0 if there is none. */
struct error *catalog_get_next_shard(Transaction *transaction, uint32_t after, uint32_t *shard);

/* The unclaimed segments with dead data, and the packs and damaged segments that have no other. */
struct error *catalog_list_objects_to_rewrite(Transaction *transaction, unsigned limit,
					      GArray *objects);

/* The objects that retention treats alike. */
enum object_kind {
	OBJECTS_WITH_RUNS, /* the next three together */
	OBJECTS_WAITING_PACKS,
	OBJECTS_SETTLED_SAMPLES, /* which compaction will not shrink: segments and damaged packs */
	OBJECTS_SUMS,
	OBJECTS_ROLLUPS,
};

/* The candidates for retention, oldest first. */
struct error *catalog_list_oldest_objects(Transaction *transaction, int64_t before_ns,
					  enum object_kind kind, unsigned limit, GArray *objects);

/* The sums segments that are not damaged, oldest first. */
struct error *catalog_list_sound_sums(Transaction *transaction, GArray *segments);

/* The candidates for rollups, newest first: segments that are not rolled up for some day. */
struct error *catalog_list_unrolled_segments(Transaction *transaction, unsigned limit,
					     GArray *segments);

/* Newest first. */
struct error *catalog_list_rollup_files(Transaction *transaction, GArray *files);

/* source tells the runs of several objects apart in one array. */
struct error *catalog_list_runs(Transaction *transaction, int64_t object, unsigned source,
				GArray *runs);

/* The same for a catalog of any version: no run is apart. */
struct error *catalog_list_runs_to_verify(Transaction *transaction, int64_t object, GArray *runs);

/* Both leave *arrival_ns as it is if there is no pack. The first skips damaged packs. */
struct error *catalog_get_oldest_pack_arrival(Transaction *transaction, int64_t *arrival_ns);
struct error *catalog_get_newest_pack_arrival(Transaction *transaction, int64_t *arrival_ns);

/* The same for the latest first_arrival of any object. */
struct error *catalog_get_newest_arrival(Transaction *transaction, int64_t *arrival_ns);

struct error *catalog_has_object(Transaction *transaction, const char *name, bool *found);

/* Adds a pack or a segment, and sets its id. It calls catalog_check_not_swept(). */
struct error *catalog_add_object(Transaction *transaction, struct stored_object *object);
struct error *catalog_add_run(Transaction *transaction, int64_t object,
			      const struct stored_run *run);

/*
 * A pack's row comes before its runs, which refer to it. One of these two completes it, once
 * deduplication has told which of its chunks are new.
 */
struct error *catalog_set_pack_samples(Transaction *transaction, int64_t pack, uint64_t samples);
struct error *catalog_delete_empty_pack(Transaction *transaction, int64_t pack);

/* Notes that frames of the object fall into the module, whose symbol files therefore stay. */
struct error *catalog_add_module_use(Transaction *transaction, int64_t object,
				     const char *module_hex);

enum object_mark {
	OBJECT_FULL, /* it gets LEVEL_FULL_SEGMENT or LEVEL_FULL_ROLLUPS */
	OBJECT_DAMAGED,
};

/* These three give ERROR_CONFLICT if the object has been removed or revised meanwhile. */
struct error *catalog_check_object(Transaction *transaction, const struct stored_object *object);
struct error *catalog_mark_object(Transaction *transaction, const struct stored_object *object,
				  enum object_mark mark);
struct error *catalog_delete_object(Transaction *transaction, const struct stored_object *object);

struct error *catalog_get_revision(Transaction *transaction, int64_t object, int64_t *revision);

/* Sums of sizes, each size rounded up to a multiple of block_size. */
struct error *catalog_sum_waiting_packs(Transaction *transaction, int64_t block_size,
					int64_t *bytes);
struct error *catalog_sum_settled_objects(Transaction *transaction, int64_t block_size,
					  int64_t *sample_bytes, int64_t *symbol_bytes);

struct object_totals {
	int64_t pack_bytes, segment_bytes, sums_bytes, rollup_bytes, symbol_bytes;
	int64_t largest_segment_bytes;
	int64_t samples, summed_samples, damaged_objects;
	int64_t oldest_pack_ns; /* the arrival of the oldest that waits for compaction, or 0 */
};

struct error *catalog_get_object_totals(Transaction *transaction, struct object_totals *totals);
