#include "collector/query/exec/totals.h"

#include <stdbool.h>

#include "collector/segment/block.h"

struct totals *totals_new(size_t event_count, const struct buckets *buckets)
{
	size_t row_count = buckets && buckets->rows ? g_hash_table_size(buckets->rows) : 0;
	size_t point_count = buckets ? buckets->count * MAX(row_count, 1) : 0;
	struct totals *totals = g_new(struct totals, 1);

	*totals = (struct totals){
		.events = g_new0(struct event_totals, event_count),
		.event_count = event_count,
		.groups = g_array_new(false, true, sizeof(struct sum)),
		.points = g_new0(struct sum, point_count),
		.point_count = point_count,
		.rows = g_new0(struct event_totals, row_count),
		.row_count = row_count,
		.cells = interner_new(sizeof(struct cell)),
		.cell_periods = g_array_new(false, true, sizeof(uint64_t)),
		.records = g_hash_table_new_full(NULL, NULL, NULL, g_free),
		.cuts = cut_counts_new(),
	};
	return totals;
}

void totals_free(struct totals *totals)
{
	if (!totals)
		return;
	g_free(totals->events);
	g_array_unref(totals->groups);
	g_free(totals->points);
	g_free(totals->idle_points);
	g_free(totals->rows);
	interner_clear(&totals->cells);
	g_array_unref(totals->cell_periods);
	g_hash_table_unref(totals->records);
	cut_counts_free(totals->cuts);
	g_free(totals);
}

void totals_add_idling(struct totals *totals, size_t point, struct sum idling)
{
	if (G_UNLIKELY(!totals->idle_points))
		totals->idle_points = g_new0(struct sum, totals->point_count);
	sum_add(&totals->idle_points[point], idling.samples, idling.period);
}

struct sum totals_idling(const struct totals *totals, size_t first, size_t count)
{
	struct sum total = { 0 };

	for (size_t i = first; totals->idle_points && i < first + count; i++)
		sum_add(&total, totals->idle_points[i].samples, totals->idle_points[i].period);
	return total;
}

void totals_add_cell(struct totals *totals, struct cell cell, uint64_t period)
{
	uint32_t number = interner_add(&totals->cells, &cell);

	if (number == totals->cell_periods->len)
		g_array_set_size(totals->cell_periods, number + 1);
	g_array_index(totals->cell_periods, uint64_t, number) += period;
}

void totals_find_span(const struct totals *totals, size_t *first, size_t *count)
{
	size_t past = totals->point_count;

	while (past > 0 && sum_is_empty(totals->points[past - 1]))
		past--;
	for (*first = 0; *first < past && sum_is_empty(totals->points[*first]);)
		++*first;
	*count = past - *first;
}

size_t totals_memory(const struct totals *totals)
{
	size_t points = totals->point_count * (totals->idle_points ? 2 : 1);

	return (points + totals->groups->len) * sizeof(struct sum) +
	       interner_memory(&totals->cells) + totals->cell_periods->len * sizeof(uint64_t) +
	       cut_counts_memory(totals->cuts);
}

void totals_count_records(struct totals *totals, uint32_t type, uint64_t count)
{
	uint64_t *total = g_hash_table_lookup(totals->records, GUINT_TO_POINTER(type));

	if (total)
		*total += count;
	else
		g_hash_table_insert(totals->records, GUINT_TO_POINTER(type),
				    g_memdup2(&count, sizeof(count)));
}

void event_totals_add_loss(struct event_totals *event, uint32_t type, uint64_t records,
			   uint64_t lost)
{
	if (type == PERF_RECORD_LOST) {
		event->lost_records += records;
		event->lost_events += lost;
	} else if (type == PERF_RECORD_LOST_SAMPLES) {
		event->lost_samples += lost;
	} else if (type == PERF_RECORD_THROTTLE) {
		event->throttles += records;
	} else if (type == SIDEBAND_UNSAMPLED) {
		event->unsampled_ns += lost;
	}
}

void event_totals_add(struct event_totals *event, const struct event_totals *other)
{
	sum_add(&event->taken, other->taken.samples, other->taken.period);
	event->considered += other->considered;
	event->considered_period += other->considered_period;
	event->idle_waits_period += other->idle_waits_period;
	event->cut_stacks += other->cut_stacks;
	event->lost_records += other->lost_records;
	event->lost_events += other->lost_events;
	event->lost_samples += other->lost_samples;
	event->throttles += other->throttles;
	event->unsampled_ns += other->unsampled_ns;
}

void totals_add(struct totals *totals, const struct totals *other)
{
	totals->weightless += other->weightless;
	totals->hides_loss |= other->hides_loss;
	GHashTableIter records;
	void *type;
	void *count;

	for (size_t i = 0; i < other->event_count; i++)
		event_totals_add(&totals->events[i], &other->events[i]);
	for (uint32_t i = 0; i < other->groups->len; i++) {
		const struct sum *sum = &g_array_index(other->groups, struct sum, i);
		sum_add(totals_group(totals, i), sum->samples, sum->period);
	}
	for (size_t i = 0; i < other->point_count; i++)
		sum_add(&totals->points[i], other->points[i].samples, other->points[i].period);
	for (size_t i = 0; other->idle_points && i < other->point_count; i++)
		totals_add_idling(totals, i, other->idle_points[i]);
	for (size_t i = 0; i < other->row_count; i++)
		event_totals_add(&totals->rows[i], &other->rows[i]);
	for (uint32_t i = 0; i < other->cell_periods->len; i++)
		totals_add_cell(totals, *interner_at(&other->cells, struct cell, i),
				g_array_index(other->cell_periods, uint64_t, i));
	cut_counts_merge(totals->cuts, other->cuts);
	g_hash_table_iter_init(&records, other->records);
	while (g_hash_table_iter_next(&records, &type, &count))
		totals_count_records(totals, GPOINTER_TO_UINT(type), *(uint64_t *)count);
}
