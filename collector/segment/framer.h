/* Turns the addresses of a chunk's samples into a dictionary's stacks, for decoder.c. */
#pragma once

#include "collector/segment/block.h"
#include "shared/perf/machine.h"
#include "shared/perf/sample.h"

typedef struct framer Framer;

Framer *framer_new(struct dictionary *dictionary);
void framer_free(Framer *framer);

/* The next samples are those of another chunk, whose processes machine follows. */
void framer_start(Framer *framer, Machine *machine, struct block *block);

/* For the block's next sample. Adds the bindings and strays that will give its addresses back. */
uint32_t framer_stack(Framer *framer, struct process *process, const struct sample *sample);
