/*
 * Makes the plan: turns the events and speeds that the user asked for into groups of attrs that
 * this kernel accepts.
 */
#pragma once

#include "agent/events/kernel_support.h"
#include "agent/events/spec.h"

enum {
	DEFAULT_FREQUENCY = 99,
	STACK_COPY_DEFAULT = 16 << 10,
	STACK_COPY_MAX = 65528, /* the kernel's */
};

/* One -e, or one line of a group's section. */
struct event_request {
	char *events;
	struct speed speed;
	char *filter; /* for each of the events, or NULL */
};

struct plan_options {
	GArray *requests;           /* struct event_request; none means the default event */
	struct speed default_speed; /* of requests without one, and of the default event */
	bool no_callchains;
	uint32_t stack_copy;   /* bytes of user stack to unwind, or 0 for frame pointers */
	bool automatic_stacks; /* copies are only the last resort, and their size may change */
	bool defer_callchains;
	bool trace_offcpu;

	/* What bursts add. Either may be NULL. */
	GPtrArray *ordered_events;  /* texts, as of -e */
	GHashTable *ordered_speeds; /* from an event's name to its struct speed */
};

/*
 * Gives the groups of the events alone, with their final names and speeds, but with unfinished
 * attrs. It opens nothing, and warns of nothing.
 */
struct error *plan_list_events(const struct plan_options *options,
			       const struct kernel_support *support, GPtrArray **groups);

/*
 * Gives an array of groups, each an array of struct event_spec that starts with its leader: the
 * user's in order, then the agent's own. With inherit, the events follow tasks and not CPUs.
 * Warns of whatever has to differ from the request.
 */
struct error *plan_make(const struct plan_options *options, const struct kernel_support *support,
			bool inherit, GPtrArray **groups);

/* cpu-clock, task-clock, or the cycles of the CPU's own clock. */
bool attr_measures_cpu_time(const struct perf_event_attr *attr);

/* Makes those events of a plan for tasks count on whole CPUs, for task_filter.h to pick from. */
void plan_move_clocks_to_cpus(GPtrArray *groups);

/* Whether an event is sampled at every occurrence, which can come at any rate. */
bool plan_has_unbounded_rate(const GPtrArray *groups);

bool plan_has_kernel_waits(const GPtrArray *groups);

/* How many bytes of stack a sample holds at most. */
uint32_t plan_stack_copy(const GPtrArray *groups);

/* Lowers that for every event. */
void plan_limit_stack_copy(GPtrArray *groups, uint32_t size);

/* Makes an attr that copies stacks one for which attr_walks_stacks() holds. */
void attr_walk_in_kernel(struct perf_event_attr *attr);

bool plan_walks_stacks(const GPtrArray *groups);
