/*
 * The cutter is the last stage. It gathers records into chunks, and counts them for the envelope.
 */
#pragma once

#include "agent/pipeline/stage.h"

enum {
	/* Whatever cut_bytes says, so that a chunk and its head stay within their limits. */
	CUTTER_BODY_MAX = 16 << 20,
	CUTTER_HEAD_MAX = 12 << 20,
};

typedef struct cutter Cutter;

Cutter *cutter_new(const struct pipeline_options *options, NormalForm *form);

/* The cutter is freed as a stage. Finishing it cuts the last chunk of the stream. */
struct stage *cutter_stage(Cutter *cutter);

/* Ends the open chunk at time, or at its last record if that is later. */
struct error *cutter_cut(Cutter *cutter, uint64_t time);

/* Makes the cut that is due at time, but at end, since a stage holds back the items after that. */
struct error *cutter_cut_early(Cutter *cutter, uint64_t end, uint64_t time);

/* Adds to the open chunk's unsampled_ns, for the event with this index. */
void cutter_add_unsampled(Cutter *cutter, unsigned event, uint64_t ns);

/* The stream's totals so far, the open chunk's included. */
struct event_counts cutter_count(const Cutter *cutter, unsigned event);

Machine *cutter_machine(Cutter *cutter);
