/*
 * Tells idling from work, for the agent and the collector alike. A CPU-wide clock also ticks in the
 * idle task. As in /proc/stat, that is CPU time only while the task serves an interrupt.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>

/* What perf calls pid 0. That is the idle task, and any task outside the pid namespace. */
#define IDLE_TASK_NAME "swapper"

/* What a frame tells of its sample. A frame of the kernel's image without a name tells nothing. */
enum idle_hint {
	IDLE_HINT_INTERRUPT = 1 << 0, /* the entry of a hard interrupt or of softirqs */
	IDLE_HINT_LOOP = 1 << 1,      /* the idle loop */
	IDLE_HINT_LEAF = 1 << 2,  /* a function in which ticks find the idle loop, among others */
	IDLE_HINT_OTHER = 1 << 3, /* any other code, user space included */
};

/* The hints of a stack's frames. */
struct idle_hints {
	unsigned any;
	unsigned frames;
};

static inline void idle_hints_add(struct idle_hints *hints, unsigned hint)
{
	hints->any |= hint;
	hints->frames++;
}

enum idle_hint idle_hint_of_function(const char *kernel_function);

/* For a frame without a name. dso is "[kernel.kallsyms]", or a module as in "[brd]". */
unsigned idle_hint_of_dso(const char *dso);

/* Whether a clock's tick that found pid 0 in the kernel, with this stack, is idling. */
bool idle_hints_mean_idling(struct idle_hints hints);

/* cpu-clock and task-clock, by attr or by name. */
bool attr_is_clock(const struct perf_event_attr *attr);
bool event_name_is_clock(const char *name);
