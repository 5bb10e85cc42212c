/*
 * Reads the names of a wait's frames. The kernel's functions give the kind of the wait, and their
 * callers in user space may refine it, from the innermost outwards. Each frame also has a rank, and
 * the innermost frame of the highest rank is the function that waited.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "collector/query/wait_reasons.h"
#include "shared/language.h"

enum frame_rank {
	RANK_TRACER, /* it recorded the wait, or is the switch itself */
	RANK_MUTE,   /* it has no name, or one that any wait may have */
	RANK_KERNEL,
	RANK_WRAPPER, /* the C library, and the means of waiting of other libraries */
	RANK_RUNTIME, /* the rest of a runtime, such as the loop of its own thread */
	RANK_UNNAMED_OWN,
	RANK_OWN,
	/* In a program of Python, Java and the like, native code counts as a library. */
	RANK_MANAGED_RUNTIME,
	RANK_MANAGED_OWN,
};

struct frame_text {
	enum language language;
	const char *dso;
	const char *function; /* demangled, or NULL if it has no name */
	const char *file;     /* "" if unknown */
};

struct frame_traits {
	uint8_t rank;
	uint8_t rule; /* its index in the kernel's or the user's rules + 1, or 0 */
	uint8_t language;
	bool is_named;
};

struct frame_traits frame_traits_of(const struct frame_text *text);

/* A zeroed one has read nothing. */
struct wait_reader {
	uint8_t kind, strength, highest_rank;
	bool idle;
	bool is_preempted; /* it says so only of a wait without a state */
	bool has_kernel_names, past_scheduler, is_settled;
};

/* Takes a stack's frames from the leaf to the root. */
void wait_reader_add(struct wait_reader *reader, struct frame_traits traits);

/* Why the thread slept, if it did. */
enum wait_reason wait_reader_reason(const struct wait_reader *reader);
