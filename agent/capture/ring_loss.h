/*
 * Counts each record that the kernel lost to a full ring once, for its event. A LOST record has
 * only a ring's total and comes late or never. So where the kernel counts the loss of each counter
 * (PERF_FORMAT_LOST), a LOST record only triggers a read of those counts.
 */
#pragma once

#include "agent/capture/counters.h"
#include "agent/pipeline/pipeline.h"

typedef struct ring_loss RingLoss;

RingLoss *ring_loss_new(unsigned ring_count, bool lost_counters);
void ring_loss_free(RingLoss *loss);

/* Takes a LOST record of the kernel. */
struct error *ring_loss_add_record(RingLoss *loss, const Counters *counters,
				   const struct record *record);

/*
 * Adds to the pipeline what has been lost since the last call: on the rings that had a LOST record,
 * or with all, on every one. Sets *sideband if that may include records about processes.
 */
struct error *ring_loss_report(RingLoss *loss, Counters *counters, bool all, Pipeline *pipeline,
			       uint64_t time, bool *sideband);

/*
 * Some kernels also add to a clock's counter of loss the ticks that its timer came too late for.
 * They made no record, so while a ring has always had room they are counted here instead.
 */
uint64_t ring_loss_missed_ticks(const RingLoss *loss);
