/*
 * Removes from a scope's own samples what they say of tasks outside it: the wakers of waits, and
 * fields of tracepoints. Only a task's id is known there. It counts as the scope's own if it has
 * samples in the same chunk, all of them in the scope, so the result does not depend on storage.
 */
#pragma once

#include "collector/query/exec/filter.h"

#define OTHER_WAKER "[other]"

/* Changes the input's waits and extras. The group ids need only tell what is GROUP_HIDDEN. */
void redact_block(const struct filter_input *input, const struct block *block,
		  const uint32_t *group_ids);
