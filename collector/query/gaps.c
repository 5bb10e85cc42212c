#include "collector/query/gaps.h"

#include "collector/catalog/streams.h"
#include "collector/query/plan.h"
#include "shared/lower_bound.h"

struct gap_search {
	const struct selection *selection;
	int64_t next_sequence;
	int64_t known_until_ns;
	uint64_t missing;
};

static struct error *count_gap_before(void *context, const struct chunk_range *range)
{
	struct gap_search *search = context;

	if (range->first_sequence > search->next_sequence &&
	    selection_touches(search->selection, search->known_until_ns, range->start_ns))
		search->missing += range->first_sequence - search->next_sequence;
	search->next_sequence = MAX(search->next_sequence, range->last_sequence + 1);
	search->known_until_ns = range->end_ns;
	return NULL;
}

struct error *gaps_count_missing(Transaction *transaction, const struct selection *selection,
				 int64_t stream, int64_t expired_sequence, uint64_t *missing)
{
	struct gap_search search = { selection, expired_sequence + 1, INT64_MIN };

	TRY(catalog_list_chunk_ranges(transaction, stream, count_gap_before, &search));
	*missing += search.missing;
	return NULL;
}

static struct error *add_counts(void *context, const struct stored_tombstone *row)
{
	GArray *sums = context;
	g_autoptr(json_t) events = json_loads(row->counts, 0, NULL);

	g_array_set_size(sums, MAX(sums->len, json_array_size(events)));
	for (size_t i = 0; i < json_array_size(events); i++) {
		struct event_counts *sum = &g_array_index(sums, struct event_counts, i);
		json_t *counts = json_array_get(events, i);

		sum->samples += json_integer_value(json_array_get(counts, 0));
		sum->period += json_integer_value(json_array_get(counts, 1));
		sum->lost_events += json_integer_value(json_array_get(counts, 2));
		sum->lost_samples += json_integer_value(json_array_get(counts, 3));
		sum->unsampled_ns += json_integer_value(json_array_get(counts, 4));
	}
	return NULL;
}

struct error *gaps_sum_dropped(Transaction *transaction, const struct selection *selection,
			       int64_t stream, GArray *counts)
{
	return catalog_list_tombstones_ending(transaction, stream, selection->from_ns,
					      selection->to_ns, add_counts, counts);
}

struct tombstone_listing {
	GArray *tombstones;
	Budget *budget;
};

static void tombstone_clear(void *tombstone)
{
	g_array_unref(((struct tombstone *)tombstone)->counts);
}

static struct error *list_tombstone(void *context, const struct stored_tombstone *row)
{
	struct tombstone_listing *listing = context;
	struct tombstone tombstone = { row->start_ns, row->end_ns,
				       g_array_new(false, true, sizeof(struct event_counts)) };

	g_array_append_val(listing->tombstones, tombstone);
	TRY(add_counts(tombstone.counts, row));
	return budget_charge(listing->budget, (int64_t)(2 * (tombstone.counts->len + 2UL) *
							sizeof(struct event_counts)));
}

struct error *gaps_list_dropped(Transaction *transaction, const struct selection *selection,
				int64_t stream, Budget *budget, GArray **tombstones)
{
	*tombstones = g_array_new(false, false, sizeof(struct tombstone));
	g_array_set_clear_func(*tombstones, tombstone_clear);
	return catalog_list_tombstones(transaction, stream, selection->from_ns, selection->to_ns,
				       list_tombstone,
				       &(struct tombstone_listing){ *tombstones, budget });
}

static bool tombstone_ends_before(const void *tombstone, const void *time_ns)
{
	return ((const struct tombstone *)tombstone)->end_ns < *(const int64_t *)time_ns;
}

unsigned gaps_seek_tombstone(const GArray *tombstones, int64_t time_ns)
{
	return lower_bound(tombstones, sizeof(struct tombstone), &time_ns, tombstone_ends_before);
}
