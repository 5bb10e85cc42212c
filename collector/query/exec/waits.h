/*
 * Cuts the waits of a block to the time in which they count, and picks them by their whole lengths.
 * All later steps then take a wait's period as they take any other.
 */
#pragma once

#include "collector/query/plan.h"
#include "collector/segment/wait_extent.h"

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

/* It borrows from the stored block, and lasts until the cutter's next use. */
struct cut_block {
	struct block block; /* its samples are a copy, in which each wait is only its part */
	const struct sample_extras *extras; /* for each sample, or NULL */
	const struct wait *waits;           /* for each sample, or NULL if it has none to cut */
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
