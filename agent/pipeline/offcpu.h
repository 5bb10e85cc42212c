/* Adds a sample of offcpu-time each time that a thread runs again. docs/exactness.md has the rules.
 */
#pragma once

#include "agent/pipeline/item.h"

struct offcpu_options {
	const struct event *sched_switch, *offcpu_time; /* the chunk's events */
	bool switch_records; /* without them, a sleep ends at the thread's next sample */
};

typedef struct offcpu Offcpu;

Offcpu *offcpu_new(const struct offcpu_options *options, struct sink next);
void offcpu_free(Offcpu *offcpu);

/* The stage's struct sink function. */
struct error *offcpu_take(void *stage, const struct item *item);

/* Ends every sleep at time. */
struct error *offcpu_finish(Offcpu *offcpu, uint64_t time);
