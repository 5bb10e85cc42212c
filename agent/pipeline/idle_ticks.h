/* Drops a live recording's clock ticks that found a CPU idling. docs/exactness.md has the rules. */
#pragma once

#include "agent/pipeline/item.h"

typedef struct idle_ticks IdleTicks;

/* The file is read at the first tick of pid 0. */
IdleTicks *idle_ticks_new(const char *kallsyms, struct sink next);
void idle_ticks_free(IdleTicks *idle);

/* The stage's struct sink function. */
struct error *idle_ticks_take(void *stage, const struct item *item);

uint64_t idle_ticks_dropped(const IdleTicks *idle);

/* Whether a live event has callchains for this stage alone, which no chunk is to hold. */
static inline bool attr_has_private_callchain(const struct perf_event_attr *attr)
{
	return attr->exclude_callchain_user && !(attr->sample_type & PERF_SAMPLE_STACK_USER);
}
