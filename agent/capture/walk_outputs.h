/* Opens the events through which the BPF programs write their walks to each CPU's ring. */
#pragma once

#include "agent/capture/drain.h"
#include "agent/walk/programs.h"
#include "shared/perf/record.h"

enum {
	/* The header, the five fields of every sample, and the size of the raw data. */
	BPF_OUTPUT_OFFSET = RECORD_HEADER_SIZE + 5 * sizeof(uint64_t) + sizeof(uint32_t),
};

/* Opens such an event, and puts it in a map by its CPU. Sets nothing if that CPU is offline. */
struct error *bpf_output_open(const struct ring *ring, int map_fd, int *output_fd, uint64_t *id);

typedef struct walk_outputs WalkOutputs;

/* From now on the programs write to these rings, which outlive the outputs. */
struct error *walk_outputs_open(const WalkPrograms *programs, const GArray *rings,
				WalkOutputs **outputs);
void walk_outputs_free(WalkOutputs *outputs);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WalkOutputs, walk_outputs_free)

const WalkPrograms *walk_outputs_programs(const WalkOutputs *outputs);

/* For a CPU that has come back online, and for the return from other rings. */
struct error *walk_outputs_reopen(WalkOutputs *outputs, unsigned ring_index);

/*
 * Since Linux 6.3 a sample has its time before the program runs, so by their times the parts would
 * follow it. This gives each the time of the record before it in its ring, and LOST records too.
 */
void walk_outputs_keep_order(WalkOutputs *outputs, struct drain_batch *batch);

/* Whether a sample is a part of a walk, and if so what the program wrote. */
bool walk_outputs_find_part(const WalkOutputs *outputs, const struct record *sample,
			    struct span *part);

/* How many parts have found the ring full since the last call. LOST records include them. */
uint64_t walk_outputs_take_loss(WalkOutputs *outputs, unsigned ring_index);
