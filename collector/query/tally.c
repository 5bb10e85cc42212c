#include "collector/query/tally.h"

#include <stdbool.h>

#include "collector/segment/block.h"

struct tally *tally_new(size_t event_count, const struct steps *steps)
{
	size_t row_count = steps && steps->rows ? g_hash_table_size(steps->rows) : 0;
	size_t point_count = steps ? steps->count * MAX(row_count, 1) : 0;
	struct tally *tally = g_new(struct tally, 1);

	*tally = (struct tally){
		.events = g_new0(struct event_tally, event_count),
		.event_count = event_count,
		.groups = g_array_new(false, true, sizeof(struct sum)),
		.points = g_new0(struct sum, point_count),
		.point_count = point_count,
		.rows = g_new0(struct event_tally, row_count),
		.row_count = row_count,
		.cells = interner_new(sizeof(struct cell)),
		.cell_periods = g_array_new(false, true, sizeof(uint64_t)),
		.records = g_hash_table_new_full(NULL, NULL, NULL, g_free),
	};
	return tally;
}

void tally_free(struct tally *tally)
{
	if (!tally)
		return;
	g_free(tally->events);
	g_array_unref(tally->groups);
	g_free(tally->points);
	g_free(tally->idle_points);
	g_free(tally->rows);
	interner_clear(&tally->cells);
	g_array_unref(tally->cell_periods);
	g_hash_table_unref(tally->records);
	g_free(tally);
}

void tally_add_idling(struct tally *tally, size_t point, struct sum idling)
{
	if (G_UNLIKELY(!tally->idle_points))
		tally->idle_points = g_new0(struct sum, tally->point_count);
	sum_add(&tally->idle_points[point], idling.samples, idling.period);
}

struct sum tally_idling(const struct tally *tally, size_t first, size_t count)
{
	struct sum total = { 0 };

	for (size_t i = first; tally->idle_points && i < first + count; i++)
		sum_add(&total, tally->idle_points[i].samples, tally->idle_points[i].period);
	return total;
}

void tally_add_cell(struct tally *tally, struct cell cell, uint64_t period)
{
	uint32_t number = interner_add(&tally->cells, &cell);

	if (number == tally->cell_periods->len)
		g_array_set_size(tally->cell_periods, number + 1);
	g_array_index(tally->cell_periods, uint64_t, number) += period;
}

void tally_find_span(const struct tally *tally, size_t *first, size_t *count)
{
	size_t past = tally->point_count;

	while (past > 0 && tally->points[past - 1].samples == 0)
		past--;
	for (*first = 0; *first < past && tally->points[*first].samples == 0;)
		++*first;
	*count = past - *first;
}

size_t tally_memory(const struct tally *tally)
{
	size_t points = tally->point_count * (tally->idle_points ? 2 : 1);

	return (points + tally->groups->len) * sizeof(struct sum) + interner_memory(&tally->cells) +
	       tally->cell_periods->len * sizeof(uint64_t);
}

void tally_count_records(struct tally *tally, uint32_t type, uint64_t count)
{
	uint64_t *total = g_hash_table_lookup(tally->records, GUINT_TO_POINTER(type));

	if (total)
		*total += count;
	else
		g_hash_table_insert(tally->records, GUINT_TO_POINTER(type),
				    g_memdup2(&count, sizeof(count)));
}

void event_tally_add_loss(struct event_tally *event, uint32_t type, uint64_t records, uint64_t lost)
{
	if (type == PERF_RECORD_LOST) {
		event->lost_records += records;
		event->lost_events += lost;
	} else if (type == PERF_RECORD_LOST_SAMPLES) {
		event->lost_samples += lost;
	} else if (type == PERF_RECORD_THROTTLE) {
		event->throttles += records;
	} else if (type == NOTE_UNSAMPLED) {
		event->unsampled_ns += lost;
	}
}

void event_tally_add(struct event_tally *event, const struct event_tally *other)
{
	sum_add(&event->taken, other->taken.samples, other->taken.period);
	event->considered += other->considered;
	event->considered_period += other->considered_period;
	event->cut_stacks += other->cut_stacks;
	event->lost_records += other->lost_records;
	event->lost_events += other->lost_events;
	event->lost_samples += other->lost_samples;
	event->throttles += other->throttles;
	event->unsampled_ns += other->unsampled_ns;
}

void tally_add(struct tally *tally, const struct tally *other)
{
	GHashTableIter records;
	void *type;
	void *count;

	for (size_t i = 0; i < other->event_count; i++)
		event_tally_add(&tally->events[i], &other->events[i]);
	for (uint32_t i = 0; i < other->groups->len; i++) {
		const struct sum *sum = &g_array_index(other->groups, struct sum, i);
		sum_add(tally_group(tally, i), sum->samples, sum->period);
	}
	for (size_t i = 0; i < other->point_count; i++)
		sum_add(&tally->points[i], other->points[i].samples, other->points[i].period);
	for (size_t i = 0; other->idle_points && i < other->point_count; i++)
		tally_add_idling(tally, i, other->idle_points[i]);
	for (size_t i = 0; i < other->row_count; i++)
		event_tally_add(&tally->rows[i], &other->rows[i]);
	for (uint32_t i = 0; i < other->cell_periods->len; i++)
		tally_add_cell(tally, *interner_at(&other->cells, struct cell, i),
			       g_array_index(other->cell_periods, uint64_t, i));
	g_hash_table_iter_init(&records, other->records);
	while (g_hash_table_iter_next(&records, &type, &count))
		tally_count_records(tally, GPOINTER_TO_UINT(type), *(uint64_t *)count);
}
