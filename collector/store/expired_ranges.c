/*
 * Records the ranges of time from which retention removes samples, so that queries can warn of
 * them. It merges ranges to keep their table small.
 */
#include "collector/catalog/retention.h"
#include "collector/store/store_private.h"
#include "shared/lower_bound.h"

enum {
	/*
	 * For one host, set of labels and kind. Beyond it, the ranges that are nearest become one.
	 */
	RANGES_PER_HOST = 8,
	/* Beyond these, the oldest ranges become one that names no host. */
	ROWS_MAX = 50000,
	ROWS_MIN = 128,
	MAX_DISK_PER_ROW = 16 << 10,
};

static struct range_edit *range_at(const GArray *ranges, unsigned index)
{
	return &g_array_index(ranges, struct range_edit, index);
}

static bool same_host(const struct range_edit *a, const struct range_edit *b)
{
	return a->host == b->host && a->labels == b->labels && a->kind == b->kind;
}

static int compare_by_host(const void *first, const void *second)
{
	const struct range_edit *a = first;
	const struct range_edit *b = second;

	if (!same_host(a, b))
		return strcmp(a->host, b->host) ?: strcmp(a->labels, b->labels) ?: (int)a->kind - (int)b->kind;
	return (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
}

static int compare_newest_first(const void *first, const void *second)
{
	const struct range_edit *a = first;
	const struct range_edit *b = second;

	return (a->end_ns < b->end_ns) - (a->end_ns > b->end_ns);
}

static void absorb(struct range_edit *into, struct range_edit *range)
{
	into->start_ns = MIN(into->start_ns, range->start_ns);
	into->end_ns = MAX(into->end_ns, range->end_ns);
	into->changed = range->removed = true;
}

static uint64_t gap_between(const struct range_edit *earlier, const struct range_edit *later)
{
	return later->start_ns > earlier->end_ns
		       ? (uint64_t)later->start_ns - (uint64_t)earlier->end_ns - 1
		       : 0;
}

/* kept has a host's ranges in order of time, one more than it may have. */
static void join_nearest(GPtrArray *kept)
{
	unsigned nearest = 1;

	for (unsigned i = 2; i < kept->len; i++) {
		if (gap_between(kept->pdata[i - 1], kept->pdata[i]) <
		    gap_between(kept->pdata[nearest - 1], kept->pdata[nearest]))
			nearest = i;
	}
	absorb(kept->pdata[nearest - 1], kept->pdata[nearest]);
	g_ptr_array_remove_index(kept, nearest);
}

/* Joins the ranges that touch. So that a fleet's rows fit, it may leave few to each host. */
static void join_by_host(GArray *ranges, unsigned rows_max)
{
	g_autoptr(GPtrArray) kept = g_ptr_array_new();
	unsigned hosts = 1;

	g_array_sort(ranges, compare_by_host);
	for (unsigned i = 1; i < ranges->len; i++)
		hosts += !same_host(range_at(ranges, i - 1), range_at(ranges, i));
	for (unsigned i = 0; i < ranges->len; i++) {
		struct range_edit *range = range_at(ranges, i);
		struct range_edit *last = kept->len ? kept->pdata[kept->len - 1] : NULL;

		if (last && same_host(last, range) && gap_between(last, range) == 0) {
			absorb(last, range);
			continue;
		}
		if (last && !same_host(last, range))
			g_ptr_array_set_size(kept, 0);
		g_ptr_array_add(kept, range);
		if (kept->len > CLAMP(rows_max / 4 / hosts, 1, RANGES_PER_HOST))
			join_nearest(kept);
	}
}

/* Host names come and go for ever, as in a cluster that scales. */
static void join_oldest(GArray *ranges, unsigned rows_max)
{
	struct range_edit *oldest[EXPIRED_KINDS] = { NULL };
	unsigned rows = 0;

	g_array_sort(ranges, compare_newest_first);
	for (unsigned i = 0; i < ranges->len; i++) {
		struct range_edit *range = range_at(ranges, i);
		struct range_edit *nameless = oldest[range->kind];

		if (range->removed || ++rows < rows_max)
			continue;
		if (nameless) {
			absorb(nameless, range);
			g_ref_string_release(nameless->host);
			g_ref_string_release(nameless->labels);
			nameless->host = g_ref_string_new_intern("");
			nameless->labels = g_ref_string_new_intern("{}");
		} else {
			oldest[range->kind] = range;
		}
	}
}

static struct error *add_ranges(Store *store, Transaction *transaction, GArray *ranges)
{
	uint64_t limit = store->options.has_remote ? 0 : store->options.max_disk;
	unsigned rows_max = limit ? CLAMP(limit / MAX_DISK_PER_ROW, ROWS_MIN, ROWS_MAX) : ROWS_MAX;

	if (ranges->len == 0)
		return NULL;
	TRY(catalog_load_expired_ranges(transaction, ranges));
	join_by_host(ranges, rows_max);
	join_oldest(ranges, rows_max);
	return catalog_save_expired_ranges(transaction, ranges);
}

struct error *expired_ranges_add_objects(Store *store, Transaction *transaction,
					 const GArray *objects, enum expired_kind kind)
{
	g_autoptr(GArray) ranges = range_edits_new();

	for (unsigned i = 0; i < objects->len; i++)
		TRY(catalog_list_object_times(transaction, stored_object_at(objects, i)->id,
					      ranges));
	for (unsigned i = 0; i < ranges->len; i++)
		range_at(ranges, i)->kind = kind;
	return add_ranges(store, transaction, ranges);
}

struct error *expired_ranges_add_tombstones(Store *store, Transaction *transaction,
					    int64_t before_ns)
{
	g_autoptr(GArray) ranges = range_edits_new();

	TRY(catalog_list_tombstone_times(transaction, before_ns, ranges));
	return add_ranges(store, transaction, ranges);
}

static bool sorts_before(const void *range, const void *key)
{
	return compare_by_host(range, key) < 0;
}

/*
 * The latest end of those in gone, which is sorted, that touch the range. INT64_MIN if none does.
 */
static int64_t find_cut(const GArray *gone, const struct range_edit *range)
{
	struct range_edit key = { .host = range->host,
				  .labels = range->labels,
				  .start_ns = INT64_MIN };
	int64_t cut = INT64_MIN;

	for (unsigned i = *range->host ? lower_bound(gone, sizeof(key), &key, sorts_before) : 0;
	     i < gone->len && (!*range->host || same_host(range_at(gone, i), &key)); i++) {
		if (range_at(gone, i)->start_ns <= range->end_ns &&
		    range_at(gone, i)->end_ns >= range->start_ns)
			cut = MAX(cut, range_at(gone, i)->end_ns);
	}
	return cut;
}

/* Data goes in order of arrival, so sums that came late may be left before the cut. */
static struct error *trim(Transaction *transaction, struct range_edit *range, int64_t cut_ns)
{
	struct range_edit part = *range;
	int64_t start_ns = INT64_MAX;

	part.end_ns = MIN(cut_ns, range->end_ns);
	TRY(catalog_get_start_of_sums(transaction, &part, true, &start_ns));
	if (start_ns == INT64_MAX && cut_ns < range->end_ns) {
		part.start_ns = cut_ns + 1;
		part.end_ns = range->end_ns;
		TRY(catalog_get_start_of_sums(transaction, &part, false, &start_ns));
		start_ns = start_ns == INT64_MAX ? INT64_MAX : part.start_ns;
	}
	range->removed = start_ns == INT64_MAX;
	range->changed = start_ns > range->start_ns;
	range->start_ns = MAX(range->start_ns, start_ns);
	return NULL;
}

struct error *expired_ranges_trim_sums(Transaction *transaction, GArray *gone)
{
	g_autoptr(GArray) ranges = range_edits_new();

	if (gone->len == 0)
		return NULL;
	g_array_sort(gone, compare_by_host);
	TRY(catalog_load_expired_ranges(transaction, ranges));
	for (unsigned i = 0; i < ranges->len; i++) {
		struct range_edit *range = range_at(ranges, i);
		int64_t cut_ns = range->kind == EXPIRED_TO_SUMS ? find_cut(gone, range) : INT64_MIN;

		if (cut_ns != INT64_MIN)
			TRY(trim(transaction, range, cut_ns));
	}
	return catalog_save_expired_ranges(transaction, ranges);
}

struct error *expired_ranges_drop_deleted_sums(Transaction *transaction, const GArray *objects)
{
	g_autoptr(GArray) ranges = range_edits_new();
	bool any = false;

	for (unsigned i = 0; i < objects->len; i++)
		any |= stored_object_at(objects, i)->level == LEVEL_SUMS &&
		       stored_object_at(objects, i)->has_dead_data;
	if (any)
		TRY(catalog_load_expired_ranges(transaction, ranges));
	for (unsigned i = 0; i < ranges->len; i++) {
		struct range_edit *range = range_at(ranges, i);
		int64_t start_ns = INT64_MAX;

		if (range->kind != EXPIRED_TO_SUMS)
			continue;
		TRY(catalog_get_start_of_sums(transaction, range, false, &start_ns));
		range->removed = start_ns == INT64_MAX;
	}
	return catalog_save_expired_ranges(transaction, ranges);
}
