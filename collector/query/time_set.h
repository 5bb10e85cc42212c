/* A set of fleet times: a GArray of ranges in order, which neither touch nor adjoin. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct time_range {
	int64_t start_ns, end_ns; /* both included */
};

/* Orders ranges by their starts, for g_array_sort(). */
int time_ranges_compare(const void *first, const void *second);

typedef GArray TimeSet;

TimeSet *time_set_new(void);

/* No range of the set may start after this one. An empty range changes nothing. */
void time_set_append(TimeSet *set, struct time_range range);

TimeSet *time_set_union(const TimeSet *first, const TimeSet *second);

/* The part of range that the set lacks. */
TimeSet *time_set_rest(const TimeSet *set, struct time_range range);

bool time_set_touches(const TimeSet *set, int64_t start_ns, int64_t end_ns);
bool time_set_covers(const TimeSet *set, int64_t start_ns, int64_t end_ns);

static inline struct time_range time_set_at(const TimeSet *set, unsigned index)
{
	return g_array_index(set, struct time_range, index);
}
