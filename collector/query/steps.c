#include "collector/query/steps.h"

#include <inttypes.h>

#include "shared/units.h"

enum {
	POINTS_MAX = 200000
};

void plan_span(const struct query_plan *plan, int64_t *first_ns, int64_t *last_ns)
{
	*first_ns = INT64_MAX;
	*last_ns = INT64_MIN;
	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);
		*first_ns = MIN(*first_ns, stream->start_ns);
		*last_ns = MAX(*last_ns, stream->end_ns);
	}
}

struct error *steps_read(const Request *request, struct steps *steps)
{
	const char *text = request_argument(request, "step");

	TRY(error_wrap(parse_duration(text && *text ? text : "1s", &steps->step_ns), "step"));
	return steps->step_ns < NS_PER_MS ? error_new(ERROR_USAGE, "step: the smallest step is 1ms")
					  : NULL;
}

bool selection_is_bounded(const struct selection *selection)
{
	return selection->from_ns != INT64_MIN && selection->to_ns != INT64_MAX;
}

struct error *steps_lay(const struct query_plan *plan, struct steps *steps)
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

	__int128 into_step = (from - (selection->from_ns == INT64_MIN ? 0 : selection->from_ns)) %
			     steps->step_ns;
	from = MAX(from - (into_step < 0 ? into_step + steps->step_ns : into_step), INT64_MIN);

	__int128 count = (to - from + steps->step_ns - 1) / steps->step_ns;
	if (count > POINTS_MAX)
		return error_new(
			ERROR_LIMIT,
			"the timeline would have %" PRIu64
			" points, and the limit is %d: use a larger step, or select less time with from and to",
			(uint64_t)count, POINTS_MAX);
	steps->start_ns = (int64_t)from;
	steps->count = (size_t)count;
	return NULL;
}
