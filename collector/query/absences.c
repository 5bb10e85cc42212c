#include "collector/query/absences.h"

#include "collector/query/plan.h"

struct gap_search {
	const struct selection *selection;
	int64_t next_sequence;
	int64_t known_until_ns;
	uint64_t missing;
};

static struct error *pass_known(void *context, const struct sql_value *row)
{
	struct gap_search *search = context;

	if (row[0].integer > search->next_sequence &&
	    selection_touches(search->selection, search->known_until_ns, row[2].integer))
		search->missing += row[0].integer - search->next_sequence;
	search->next_sequence = MAX(search->next_sequence, row[1].integer + 1);
	search->known_until_ns = row[3].integer;
	return NULL;
}

struct error *absences_count_missing(Transaction *transaction, const struct selection *selection,
				     int64_t stream, int64_t expired_sequence, uint64_t *missing)
{
	struct gap_search search = { selection, expired_sequence + 1, INT64_MIN };

	TRY(transaction_run(
		transaction,
		"SELECT first_sequence, last_sequence, start_ns, end_ns FROM runs WHERE stream = $1 "
		"UNION ALL SELECT sequence, sequence, start_ns, end_ns FROM tombstones "
		"WHERE stream = $1 ORDER BY 1",
		SQL_ARGS(SQL_INT(stream)), pass_known, &search));
	*missing += search.missing;
	return NULL;
}

static struct error *add_tombstone(void *context, const struct sql_value *row)
{
	GArray *sums = context;
	g_autoptr(json_t) events = json_loads(row[0].text, 0, NULL);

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

struct error *absences_sum_dropped(Transaction *transaction, const struct selection *selection,
				   int64_t stream, GArray *counts)
{
	return transaction_run(
		transaction,
		"SELECT counts FROM tombstones WHERE stream = $1 AND end_ns >= $2 AND end_ns < $3",
		SQL_ARGS(SQL_INT(stream), SQL_INT(selection->from_ns), SQL_INT(selection->to_ns)),
		add_tombstone, counts);
}

struct tombstone_listing {
	GArray *tombstones;
	Budget *budget;
};

static void tombstone_clear(void *tombstone)
{
	g_array_unref(((struct tombstone *)tombstone)->counts);
}

static struct error *list_tombstone(void *context, const struct sql_value *row)
{
	struct tombstone_listing *listing = context;
	struct tombstone tombstone = { row[1].integer, row[2].integer,
				       g_array_new(false, true, sizeof(struct event_counts)) };

	g_array_append_val(listing->tombstones, tombstone);
	TRY(add_tombstone(tombstone.counts, row));
	return budget_charge(listing->budget, (int64_t)(2 * (tombstone.counts->len + 2UL) *
							sizeof(struct event_counts)));
}

struct error *absences_list_dropped(Transaction *transaction, const struct selection *selection,
				    int64_t stream, Budget *budget, GArray **tombstones)
{
	*tombstones = g_array_new(false, false, sizeof(struct tombstone));
	g_array_set_clear_func(*tombstones, tombstone_clear);
	return transaction_run(
		transaction,
		"SELECT counts, start_ns, end_ns FROM tombstones WHERE stream = $1 AND end_ns >= $2 "
		"AND start_ns < $3 ORDER BY end_ns, sequence",
		SQL_ARGS(SQL_INT(stream), SQL_INT(selection->from_ns), SQL_INT(selection->to_ns)),
		list_tombstone, &(struct tombstone_listing){ *tombstones, budget });
}

unsigned tombstones_seek(const GArray *tombstones, int64_t time_ns)
{
	unsigned low = 0;

	for (unsigned high = tombstones->len; low < high;) {
		unsigned middle = low + (high - low) / 2;

		if (g_array_index(tombstones, struct tombstone, middle).end_ns < time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}
