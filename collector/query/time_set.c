#include "collector/query/time_set.h"

#include "shared/lower_bound.h"

int time_ranges_compare(const void *first, const void *second)
{
	const struct time_range *a = first;
	const struct time_range *b = second;

	return (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
}

TimeSet *time_set_new(void)
{
	return g_array_new(false, false, sizeof(struct time_range));
}

void time_set_append(TimeSet *set, struct time_range range)
{
	struct time_range *last =
		set->len ? &g_array_index(set, struct time_range, set->len - 1) : NULL;

	if (range.start_ns > range.end_ns)
		return;
	if (last && (__int128)last->end_ns + 1 >= range.start_ns)
		last->end_ns = MAX(last->end_ns, range.end_ns);
	else
		g_array_append_val(set, range);
}

TimeSet *time_set_union(const TimeSet *first, const TimeSet *second)
{
	TimeSet *both = time_set_new();

	for (unsigned a = 0, b = 0; a < first->len || b < second->len;) {
		bool from_first = b == second->len ||
				  (a < first->len && time_set_at(first, a).start_ns <
							     time_set_at(second, b).start_ns);

		time_set_append(both,
				from_first ? time_set_at(first, a++) : time_set_at(second, b++));
	}
	return both;
}

TimeSet *time_set_rest(const TimeSet *set, struct time_range range)
{
	TimeSet *rest = time_set_new();

	for (unsigned i = 0; i < set->len; i++) {
		struct time_range own = time_set_at(set, i);

		if (own.start_ns > range.start_ns)
			time_set_append(rest,
					(struct time_range){ range.start_ns,
							     MIN(own.start_ns - 1, range.end_ns) });
		if (own.end_ns >= range.end_ns)
			return rest;
		range.start_ns = MAX(range.start_ns, own.end_ns + 1);
	}
	time_set_append(rest, range);
	return rest;
}

static bool ends_before(const void *range, const void *time_ns)
{
	return ((const struct time_range *)range)->end_ns < *(const int64_t *)time_ns;
}

bool time_set_touches(const TimeSet *set, int64_t start_ns, int64_t end_ns)
{
	unsigned at = lower_bound(set, sizeof(struct time_range), &start_ns, ends_before);

	return at < set->len && time_set_at(set, at).start_ns <= end_ns;
}

bool time_set_covers(const TimeSet *set, int64_t start_ns, int64_t end_ns)
{
	unsigned at = lower_bound(set, sizeof(struct time_range), &end_ns, ends_before);

	return at < set->len && time_set_at(set, at).start_ns <= start_ns;
}
