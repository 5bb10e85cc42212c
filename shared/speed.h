/*
 * Reads -F and -c from a command line, and says which events each applies to: those after it, up to
 * the next speed. The first speed also applies to the events before it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shared/error.h"

/* An event's sampling frequency (-f) or period (-c). Zero where none is given. */
struct speed {
	bool by_frequency;
	uint64_t value; /* Hz, or the period */
};

#define FREQUENCY_HIGHEST UINT64_MAX

struct speed_flags {
	struct speed first;
	struct speed current; /* of the events to come */
	bool has_events;
	bool unused; /* current is not the first, and no event has followed it */
};

/* value is a count, or for a frequency also "max". */
struct error *speed_flags_set(struct speed_flags *flags, const char *value, bool by_frequency);

/* Call it for each -e. It returns zero for events before the first speed. */
struct speed speed_flags_apply(struct speed_flags *flags);

/* After the last flag: refuses a speed that applies to no event. */
struct error *speed_flags_check(const struct speed_flags *flags);
