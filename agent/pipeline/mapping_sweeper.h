/* Bounds a machine's memory by forgetting mappings that were unmapped, which no record tells. */
#pragma once

#include "agent/pipeline/pipeline.h"

enum {
	/* A process is swept when it has this many mappings, and twice those of its last sweep. */
	SWEEP_MIN_MAPPINGS = 256,
	/* Where no hook can tell what is mapped: past this, the likeliest to be gone are forgotten.
	 */
	SWEEPER_MAPPINGS_MAX = 1 << 18,
};

typedef struct mapping_sweeper MappingSweeper;

MappingSweeper *mapping_sweeper_new(Machine *machine, const struct pipeline_hooks *hooks);
void mapping_sweeper_free(MappingSweeper *sweeper);

/* The process has mapped something. */
void mapping_sweeper_note_growth(MappingSweeper *sweeper, const struct process *process);

/* Between two chunks. A user mapping's mark must be the last chunk that sampled it, or 0. */
void mapping_sweeper_run(MappingSweeper *sweeper, uint64_t time);
