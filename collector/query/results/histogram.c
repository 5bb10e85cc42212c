#include "collector/query/results/histogram.h"

#include "collector/query/results/report.h"
#include "collector/query/results/whole_waits.h"

/* A bucket is counted in 128 bins, so that the periods of a bin differ by less than 1%. */
enum {
	BIN_BITS = 7
};

#define GROUP_ALL UINT32_MAX

const char *const histogram_quantile_names[HISTOGRAM_QUANTILES] = { "p50", "p90", "p99", "p999" };
static const unsigned quantiles_per_mille[HISTOGRAM_QUANTILES] = { 500, 900, 990, 999 };

struct bin_id {
	uint32_t group, number;
};

struct bin {
	struct bin_id id;
	uint64_t count, sum, min, max;
};

enum {
	BIN_MEMORY = 2 * (sizeof(struct bin) + sizeof(struct bin_id) + sizeof(uint32_t))
};

struct bin_counter {
	GMutex mutex;
	Budget *budget;
	struct interner ids;
	GArray *bins; /* for each of ids */
	WholeWaits *pieced;
};

void histogram_free(struct histogram *histogram)
{
	if (!histogram)
		return;
	query_free(histogram->query);
	g_strfreev(histogram->keys);
	g_array_unref(histogram->rows);
	g_array_unref(histogram->buckets);
	g_free(histogram);
}

static unsigned bit_length(uint64_t period)
{
	return period ? 64 - __builtin_clzll(period) : 0;
}

static uint32_t bin_number(uint64_t period)
{
	unsigned shift = MAX(bit_length(period), BIN_BITS + 1) - (BIN_BITS + 1);

	return (shift << BIN_BITS) + (uint32_t)(period >> shift);
}

static uint64_t add_up_to_max(uint64_t a, uint64_t b)
{
	return MIN(a, UINT64_MAX - b) + b;
}

static struct error *add_bin(struct bin_counter *counter, struct bin added)
{
	uint32_t index = interner_add(&counter->ids, &added.id);

	if (index == counter->bins->len) {
		g_array_append_val(counter->bins, added);
		return budget_charge(counter->budget, BIN_MEMORY);
	}

	struct bin *bin = &g_array_index(counter->bins, struct bin, index);
	*bin = (struct bin){ bin->id, add_up_to_max(bin->count, added.count),
			     add_up_to_max(bin->sum, added.sum), MIN(bin->min, added.min),
			     MAX(bin->max, added.max) };
	return NULL;
}

static struct error *add_period(struct bin_counter *counter, uint32_t group, uint64_t period)
{
	return add_bin(counter,
		       (struct bin){ { group, bin_number(period) }, 1, period, period, period });
}

static struct error *add_summed(struct bin_counter *counter, uint32_t group,
				const struct wait *wait)
{
	unsigned __int128 all = wait->details.count;
	uint64_t mean = wait->period / wait->details.count;
	unsigned __int128 count = wait_count_in_part(wait);

	return add_bin(counter, (struct bin){ { group, bin_number(mean) },
					      (uint64_t)count,
					      (uint64_t)(count * wait->period / all),
					      mean,
					      mean });
}

/* The sample's period is a field's value, times the hits that it stands for. */
static struct error *add_hits(struct bin_counter *counter, const struct scanned_sample *scanned,
			      uint64_t hits)
{
	uint64_t sum = scanned->sample->period;
	uint64_t value = sum / MAX(hits, 1);

	return add_bin(
		counter,
		(struct bin){
			{ scanned->group, bin_number(value) }, MAX(hits, 1), sum, value, value });
}

static struct error *add_sample(struct bin_counter *counter, const struct scanned_sample *scanned)
{
	const struct wait *wait = scanned->wait;
	uint32_t number = 0;

	if (!wait)
		return add_period(counter, scanned->group, scanned->sample->period);
	if (scanned->misc & MISC_WAIT_SUMMED)
		return add_summed(counter, scanned->group, wait);
	if (scanned->misc & MISC_WAIT_GOES_ON || wait->details.elapsed_ns > wait->period)
		return whole_waits_add(counter->pieced, scanned, &number);
	return add_period(counter, scanned->group, wait->period);
}

static struct error *take_block(void *context, const struct run_set *set,
				const struct filter_input *input, const struct block *block,
				const uint32_t *group_ids)
{
	struct bin_counter *counter = context;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&counter->mutex);

	for (uint32_t i = 0; i < block->samples->len; i++) {
		if (!group_is_selected(group_ids[i]))
			continue;

		struct scanned_sample scanned = scanned_sample_at(input, block, group_ids, i);
		TRY(input->hits ? add_hits(counter, &scanned, input->hits[i])
				: add_sample(counter, &scanned));
	}
	return NULL;
}

static struct error *count_periods(struct histogram *histogram, struct bin_counter *counter)
{
	struct query_options options = { .keys = (const char *const *)histogram->keys,
					 .blocks =
						 &(struct block_consumer){ take_block, counter } };

	TRY(query_sum(histogram->query, &options));
	TRY(whole_waits_follow(counter->pieced, histogram->query));
	for (uint32_t i = 0; i < whole_waits_count(counter->pieced); i++) {
		const struct whole_wait *wait = whole_wait_at(counter->pieced, i);

		TRY(add_period(counter, wait->group, wait->details.elapsed_ns));
	}
	for (unsigned i = counter->bins->len; i-- > 0;) {
		struct bin bin = g_array_index(counter->bins, struct bin, i);

		bin.id.group = GROUP_ALL;
		TRY(add_bin(counter, bin));
	}
	return NULL;
}

static int compare_bins(const void *first, const void *second)
{
	const struct bin_id *a = first;
	const struct bin_id *b = second;

	if (a->group != b->group)
		return a->group < b->group ? -1 : 1;
	return (a->number > b->number) - (a->number < b->number);
}

static void add_to_bucket(GArray *buckets, struct histogram_row *row, const struct bin *bin)
{
	uint64_t least = bin->min ? UINT64_C(1) << (bit_length(bin->min) - 1) : 0;

	if (!row->bucket_count || row->max < least) {
		struct histogram_bucket added = { least, MAX(add_up_to_max(least, least), 1),
						  .group = row->group };

		g_array_append_val(buckets, added);
		row->bucket_count++;
	}

	struct histogram_bucket *bucket =
		&g_array_index(buckets, struct histogram_bucket, buckets->len - 1);
	bucket->count = add_up_to_max(bucket->count, bin->count);
	bucket->sum = add_up_to_max(bucket->sum, bin->sum);
}

/* A quantile is the mean of the bin that holds the period of its rank. */
static void find_quantiles(struct histogram_row *row, const struct bin *bin)
{
	unsigned __int128 before = 0;

	for (unsigned i = 0; i < HISTOGRAM_QUANTILES; i++) {
		while ((before + bin->count) * 1000 <
		       (unsigned __int128)row->count * quantiles_per_mille[i])
			before += bin++->count;
		row->quantiles[i] = CLAMP(bin->sum / bin->count, bin->min, bin->max);
	}
}

static struct histogram_row row_of_bins(GArray *buckets, const struct bin *first,
					const struct bin *past)
{
	struct histogram_row row = { first->id.group, buckets->len, .min = first->min };

	for (const struct bin *bin = first; bin < past; bin++) {
		add_to_bucket(buckets, &row, bin);
		row.count = add_up_to_max(row.count, bin->count);
		row.sum = add_up_to_max(row.sum, bin->sum);
		row.max = bin->max;
	}
	find_quantiles(&row, first);
	return row;
}

static int compare_rows(const void *first, const void *second, void *groups)
{
	const struct histogram_row *a = first;
	const struct histogram_row *b = second;

	if (a->sum != b->sum)
		return a->sum > b->sum ? -1 : 1;
	return groups_compare(groups, a->group, b->group);
}

static struct error *list_rows(struct histogram *histogram, GArray *sorted)
{
	const struct bin *bins = (const struct bin *)(void *)sorted->data;

	for (unsigned first = 0, past = 0; first < sorted->len; first = past) {
		while (past < sorted->len && bins[past].id.group == bins[first].id.group)
			past++;

		struct histogram_row row =
			row_of_bins(histogram->buckets, &bins[first], &bins[past]);
		if (row.group == GROUP_ALL)
			histogram->all = row;
		else if (histogram->keys[0])
			g_array_append_val(histogram->rows, row);
		TRY(budget_charge(
			histogram->query->plan->budget,
			(int64_t)(2 * (sizeof(row) +
				       row.bucket_count * sizeof(struct histogram_bucket)))));
	}
	g_array_sort_with_data(histogram->rows, compare_rows, histogram->query->groups);
	histogram->row_count = histogram->rows->len;
	return NULL;
}

static struct error *fill(struct histogram *histogram)
{
	Budget *budget = histogram->query->plan->budget;
	g_autoptr(GArray) bins = g_array_new(false, false, sizeof(struct bin));
	g_autoptr(WholeWaits) pieced = whole_waits_new(budget);
	struct bin_counter counter = { .budget = budget,
				       .ids = interner_new(sizeof(struct bin_id)),
				       .bins = bins,
				       .pieced = pieced };

	g_mutex_init(&counter.mutex);

	struct error *err = count_periods(histogram, &counter);
	g_mutex_clear(&counter.mutex);
	interner_clear(&counter.ids);
	TRY(err);
	g_array_sort(bins, compare_bins);
	return list_rows(histogram, bins);
}

/* A probe's latencies, or else waits. The periods of other events mostly follow from their speed.
 */
static const char *find_event_with_lengths(const struct query_plan *plan)
{
	const char *found = NULL;

	for (unsigned i = 0; i < plan->events->len; i++) {
		const struct plan_event *event = plan_event_at(plan, i);

		if (g_str_has_prefix(event->name, "latency:"))
			return event->unique_name;
		if (!found && event_has_waits(event->name))
			found = event->unique_name;
	}
	return found;
}

static bool names_field(const struct selection *selection, const char *by)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		if (selection_matcher_at(selection, i)->of_field)
			return true;
	}
	return by && strstr(by, FIELD_KEY_PREFIX);
}

static struct error *choose_event(struct histogram *histogram, const char *by)
{
	const struct selection *asked = histogram->query->selection;
	const char *event = find_event_with_lengths(histogram->query->plan);

	/* A field chooses the event that has it. */
	if (!event || asked->event || asked->weight || names_field(asked, by))
		return NULL;

	struct selection *selection = selection_copy(asked);
	struct query_context context = histogram->query->plan->context;
	selection->event = g_strdup(event);
	g_clear_pointer(&histogram->query, query_free);
	return query_open(context, selection, &histogram->query);
}

struct error *histogram_make(struct query *query, const char *by, size_t limit,
			     struct histogram **out)
{
	g_autoptr(Histogram) histogram = g_new(struct histogram, 1);

	*histogram = (struct histogram){
		.query = query,
		.rows = g_array_new(false, false, sizeof(struct histogram_row)),
		.buckets = g_array_new(false, false, sizeof(struct histogram_bucket)),
	};
	TRY(choose_event(histogram, by));
	if (by)
		TRY(report_read_group_keys(histogram->query, by, &histogram->keys));
	else
		histogram->keys = g_new0(char *, 1);
	TRY(fill(histogram));
	if (limit && limit < histogram->rows->len)
		g_array_set_size(histogram->rows, limit);
	*out = g_steal_pointer(&histogram);
	return NULL;
}
