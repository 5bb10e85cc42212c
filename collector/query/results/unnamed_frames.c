#include "collector/query/results/unnamed_frames.h"

#include "collector/query/results/row_table.h"

/* By host, and then the most frames first. */
static int compare_counts(const void *first, const void *second, void *context)
{
	const struct query *query = context;
	const struct frame_count *a = first;
	const struct frame_count *b = second;

	if (a->key.host != b->key.host)
		return strcmp(group_value(query->groups, a->key.host, 0),
			      group_value(query->groups, b->key.host, 0));
	if (a->frames != b->frames)
		return a->frames > b->frames ? -1 : 1;
	return location_compare(location_at(query->symbolizer, a->key.location),
				location_at(query->symbolizer, b->key.location));
}

static struct error *list_counts(struct query *query, GArray *counts)
{
	static const char *const keys[] = { "host", NULL };
	struct row_table_options options = { keys, LOCATION_UNNAMED_CAUSE, .all_events = true,
					     .total_kind = TOTAL_FRAMES };
	g_autoptr(RowTable) table = NULL;

	TRY(row_table_make(query, &options, &table));
	for (uint32_t host = 0; host < groups_count(query->groups); host++) {
		const LocationSums *sums = NULL;

		TRY(row_table_read(table, host, &sums));
		for (uint32_t i = 0; i < sums->count; i++) {
			struct frame_count count = { { host, sums->rows[i].location },
						     sums->rows[i].total };

			g_array_append_val(counts, count);
		}
		/* Sorting takes as much memory again. */
		TRY(budget_charge(query->plan->budget,
				  2 * (int64_t)sizeof(struct frame_count) * sums->count));
	}
	return NULL;
}

struct error *unnamed_frames_count(struct query *query, GArray **out)
{
	g_autoptr(GArray) counts = g_array_new(false, false, sizeof(struct frame_count));
	struct error *err = list_counts(query, counts);

	if (err && err->code == ERROR_LIMIT)
		return error_wrap(err, "counting frames without a name, which names=0 leaves out");
	TRY(err);
	g_array_sort_with_data(counts, compare_counts, query);
	*out = g_steal_pointer(&counts);
	return NULL;
}
