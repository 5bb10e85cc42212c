/* Divides the samples of a block among hours, for sums: a wait counts in each hour that it lies in.
 */
#pragma once

#include "collector/segment/segment.h"
#include "collector/segment/wait_extent.h"

/*
 * Reads a block's samples, times and stacks. It sets *of_samples to their extras where a wait may
 * lie in two hours, and otherwise to NULL.
 */
struct error *hour_parts_read_block(struct segment_reader *reader,
				    const struct block_extent *extent,
				    const struct block_bounds *bounds, struct block *block,
				    BlockExtras *extras, struct sample_extras **of_samples);

/* All of a sample. Any but a wait lies in one nanosecond. of_samples may be NULL. */
struct wait_extent hour_parts_of_sample(const struct block *block, const struct time_map *map,
					const struct sample_extras *of_samples, uint32_t index);

/* Takes the part that lies in the first hour off the rest. False if nothing is left. */
bool hour_parts_next(struct wait_extent whole, int64_t *rest_ns, struct wait_extent *part);

/* Rounds down, also before 1970. */
int64_t hour_of(int64_t time_ns);
