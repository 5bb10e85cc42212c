/* Declares the store's jobs that replace samples by sums, and that merge sums segments. */
#pragma once

#include "collector/catalog/objects.h"
#include "collector/store/store.h"

/* sums_job.c. Replaces segments, or sums segments, by one sums segment. */
struct sums_job {
	GArray *sources; /* as in struct sums_request */
	unsigned least_sources;
	/* These are filled in. */
	uint64_t size;
	const struct stored_object *damaged; /* the source that it has failed by, or NULL */
	bool lacks_room;                     /* it has failed by max_disk */
};

struct error *sums_job_run(Store *store, struct sums_job *job);

enum {
	SUMS_BYTES_MAX = 256 << 20 /* of a merge */
};

enum sums_result {
	SUMS_NOTHING_TO_DO,
	SUMS_WRITTEN,
	SUMS_OVERTAKEN, /* objects have changed otherwise, so choose again */
	SUMS_MUST_WAIT,
	SUMS_FAILED,    /* and are worth another try */
	SUMS_LACK_ROOM, /* the same, once older sums have gone */
	SUMS_GIVEN_UP,  /* the samples are to go without sums */
};

/* How a try to sum the oldest samples has ended, and which those were. */
struct sums_step {
	enum sums_result result;
	const char *reason;
	enum object_kind kind;
	int64_t due_ns; /* all that arrived before it may go */
	int64_t last_arrival;
};

/* sums.c. Does what is due without being asked by a write. everything is as for compaction. */
struct error *sums_run(Store *store, bool everything);

/* One step towards freeing so many bytes. The caller holds space_lock. */
struct error *sums_make_room(Store *store, uint64_t bytes, struct sums_step *step);

/* Once the store is stopping, no job follows. */
void sums_wait_for_job(Store *store);
