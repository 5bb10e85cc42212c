#include "collector/query/exec/buckets.h"

#include <inttypes.h>

enum {
	POINTS_MAX = 200000
};

struct time_steps buckets_steps(const struct buckets *buckets, const struct selection *selection)
{
	int64_t origin_ns = selection->from_ns == INT64_MIN ? 0 : selection->from_ns;

	if (!buckets)
		return (struct time_steps){ 0 };
	if (buckets->from_whole_hour && origin_ns > 0)
		origin_ns -= origin_ns % NS_PER_HOUR;
	return (struct time_steps){ origin_ns, buckets->step_ns };
}

struct error *buckets_lay_out(const struct query_plan *plan, struct buckets *buckets)
{
	const struct selection *selection = plan->selection;
	int64_t first = 0;
	int64_t last = 0;

	plan_span(plan, &first, &last);

	__int128 from = selection_is_bounded(selection) ? selection->from_ns
							: MAX(first, selection->from_ns);
	__int128 to = selection_is_bounded(selection) ? selection->to_ns
						      : MIN((__int128)last + 1, selection->to_ns);
	if (from >= to)
		return NULL;

	__int128 into_step =
		(from - buckets_steps(buckets, selection).origin_ns) % buckets->step_ns;
	from = MAX(from - (into_step < 0 ? into_step + buckets->step_ns : into_step), INT64_MIN);

	__int128 count = (to - from + buckets->step_ns - 1) / buckets->step_ns;
	if (count > POINTS_MAX)
		return error_new(
			ERROR_LIMIT,
			"the timeline would have %" PRIu64
			" points, and the limit is %d: use a larger step, or select less time with from and to",
			(uint64_t)count, POINTS_MAX);
	buckets->start_ns = (int64_t)from;
	buckets->count = (size_t)count;
	return NULL;
}
