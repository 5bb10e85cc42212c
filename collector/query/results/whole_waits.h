/* Joins the pieces of waits, to tell how long each wait was and who ended it. Not thread-safe. */
#pragma once

#include "collector/query/exec/query.h"

struct whole_wait {
	int64_t began_ns;
	struct wait_details details; /* of its latest piece, so elapsed_ns is its length */
	uint32_t group;              /* of its latest selected piece */
	bool goes_on;
};

typedef struct whole_waits WholeWaits;

WholeWaits *whole_waits_new(Budget *budget);
void whole_waits_free(WholeWaits *waits);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WholeWaits, whole_waits_free)

/* A sample as a block consumer has it. */
struct scanned_sample {
	const struct plan_stream *stream;
	const struct block *block;
	const struct block_sample *sample;
	const struct task *task;
	const struct wait *wait; /* NULL unless it is a wait that counts in the selection */
	uint32_t event, misc, group;
};

struct scanned_sample scanned_sample_at(const struct filter_input *input, const struct block *block,
					const uint32_t *group_ids, uint32_t index);

/* Takes a wait that is not summed, or a piece of one. Waits are numbered from 0. */
struct error *whole_waits_add(WholeWaits *waits, const struct scanned_sample *piece,
			      uint32_t *number);

/* Reads on after the time of the query that found the waits, if any of them goes on. */
struct error *whole_waits_follow(WholeWaits *waits, const struct query *query);

uint32_t whole_waits_count(const WholeWaits *waits);
const struct whole_wait *whole_wait_at(const WholeWaits *waits, uint32_t number);
