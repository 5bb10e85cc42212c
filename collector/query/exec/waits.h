/*
 * Cuts the waits of a block to the time in which they count, and picks them by their whole lengths.
 * All later steps then take a wait's period as they take any other.
 */
#pragma once

#include "collector/query/plan.h"
#include "collector/segment/wait_extent.h"
#include "shared/units.h"

/* How far past the selection's end a wait is followed, for its length and its waker. */
#define WAIT_FOLLOW_NS (5 * NS_PER_MINUTE)

/* A copy of the selection, for the waits of any length in that time after it. */
struct selection *selection_of_later_waits(const struct selection *selection);

/* What is known of a sample as a wait. */
struct wait {
	enum {
		NO_WAIT, /* the sample is of another event, and the rest is unset */
		WAIT_OUTSIDE,
		WAIT_INSIDE,
	} place;
	struct wait_extent part; /* that counts. Its period is the sample's in the cut block. */
	/* These are as the sample was stored. Without extras, they take it for one whole wait. */
	int64_t began_ns, end_ns; /* all pieces of a wait have about the same began_ns */
	uint64_t began_perf_ns;   /* and exactly the same of this */
	uint64_t period;
	struct wait_details details;
};

/* The same for all pieces of a wait. */
struct wait_id {
	int64_t stream;
	uint64_t began_perf_ns;
	uint32_t tid, state;
};

static inline struct wait_id wait_id_of(const struct plan_stream *stream, const struct block *block,
					const struct block_sample *sample, const struct wait *wait)
{
	return (struct wait_id){ stream->id, wait->began_perf_ns,
				 interner_at(&block->tasks, struct task, sample->task)->tid,
				 misc_wait_state(block_counter_of(block, sample)->misc) };
}

unsigned wait_id_hash(const void *id);
gboolean wait_ids_equal(const void *a, const void *b);

/* How much of a wait that is not summed lies between from_ns and the part that counts. */
static inline uint64_t wait_time_before_part(const struct wait *wait, int64_t from_ns)
{
	int64_t since_ns = MAX(from_ns, wait->began_ns);

	return wait->part.start_ns > since_ns ? (uint64_t)wait->part.start_ns - (uint64_t)since_ns
					      : 0;
}

/* Of summed waits, as many count as the part has of their period. */
uint64_t wait_count_in_part(const struct wait *wait);

/* The details and misc that a recording of just the selection's time would give the part. */
struct wait_details wait_describe_part(const struct wait *wait, const struct selection *selection,
				       uint16_t *misc);

/* It borrows from the stored block, and lasts until the cutter's next use. */
struct cut_block {
	struct block block; /* its samples are a copy, in which each wait is only its part */
	struct sample_extras *extras; /* for each sample, or NULL */
	GByteArray *redacted;         /* room for a changed copy of the block's extras */
	struct wait *waits;           /* for each sample, or NULL if it has none to cut */
};

struct cut_request {
	const struct selection *selection;
	const struct plan_stream *stream;
	const struct dictionary *dictionary; /* as in struct filter_input */
	const TimeSet *times;
	bool cuts_waits;  /* the block then needs its times */
	bool with_extras; /* the block then needs its records */
};

typedef struct wait_cutter WaitCutter;

WaitCutter *wait_cutter_new(void);
void wait_cutter_free(WaitCutter *cutter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WaitCutter, wait_cutter_free)

size_t wait_cutter_memory(const WaitCutter *cutter);

struct error *wait_cutter_cut(WaitCutter *cutter, const struct cut_request *request,
			      const struct block *block, const struct cut_block **cut);
