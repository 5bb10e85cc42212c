/* Keeps the table of the times from which retention has removed samples, and keeps it small. */
#include "collector/store/store_private.h"

enum {
	/* For one host and set of labels. Beyond it, the ranges that are nearest become one. */
	RANGES_PER_HOST = 8,
	/* Beyond these, the oldest ranges become one that names no host. */
	ROWS_MAX = 50000,
	ROWS_MIN = 128,
	MAX_DISK_PER_ROW = 16 << 10,
};

#define FROM_STREAMS " JOIN streams ON streams.id = stream JOIN hosts ON hosts.id = streams.host "

struct range {
	int64_t id;          /* 0 until it is stored */
	char *host, *labels; /* interned */
	int64_t start_ns, end_ns;
	bool widened, absorbed;
};

static void range_clear(void *data)
{
	struct range *range = data;

	g_ref_string_release(range->host);
	g_ref_string_release(range->labels);
}

static struct range *range_at(const GArray *ranges, unsigned index)
{
	return &g_array_index(ranges, struct range, index);
}

static struct error *take_range(void *ranges, const struct sql_value *row)
{
	struct range range = { row[0].integer, g_ref_string_new_intern(row[1].text),
			       g_ref_string_new_intern(row[2].text), row[3].integer,
			       row[4].integer };

	g_array_append_val(ranges, range);
	return NULL;
}

static bool same_host(const struct range *a, const struct range *b)
{
	return a->host == b->host && a->labels == b->labels;
}

static int compare_by_host(const void *first, const void *second)
{
	const struct range *a = first;
	const struct range *b = second;

	if (!same_host(a, b))
		return strcmp(a->host, b->host) ?: strcmp(a->labels, b->labels);
	return (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
}

static int compare_newest_first(const void *first, const void *second)
{
	const struct range *a = first;
	const struct range *b = second;

	return (a->end_ns < b->end_ns) - (a->end_ns > b->end_ns);
}

static void absorb(struct range *into, struct range *range)
{
	into->start_ns = MIN(into->start_ns, range->start_ns);
	into->end_ns = MAX(into->end_ns, range->end_ns);
	into->widened = range->absorbed = true;
}

static uint64_t gap_between(const struct range *earlier, const struct range *later)
{
	return later->start_ns > earlier->end_ns
		       ? (uint64_t)later->start_ns - (uint64_t)earlier->end_ns - 1
		       : 0;
}

/* kept has a host's latest ranges, in order of time, and one too many. */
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
		struct range *range = range_at(ranges, i);
		struct range *last = kept->len ? kept->pdata[kept->len - 1] : NULL;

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
	struct range *nameless = NULL;
	unsigned rows = 0;

	g_array_sort(ranges, compare_newest_first);
	for (unsigned i = 0; i < ranges->len; i++) {
		struct range *range = range_at(ranges, i);

		if (range->absorbed || ++rows < rows_max)
			continue;
		if (nameless) {
			absorb(nameless, range);
			range_clear(nameless);
			nameless->host = g_ref_string_new_intern("");
			nameless->labels = g_ref_string_new_intern("{}");
		} else {
			nameless = range;
		}
	}
}

static struct error *store_range(Transaction *transaction, const struct range *range)
{
	if (range->id && (range->absorbed || range->widened))
		TRY(transaction_run(transaction, "DELETE FROM expired_ranges WHERE id = $1",
				    SQL_ARGS(SQL_INT(range->id)), NULL, NULL));
	if (range->absorbed || (range->id && !range->widened))
		return NULL;
	return transaction_run(
		transaction,
		"INSERT INTO expired_ranges (host, labels, start_ns, end_ns) VALUES ($1, $2, $3, $4)",
		SQL_ARGS(SQL_TEXT(range->host), SQL_TEXT(range->labels), SQL_INT(range->start_ns),
			 SQL_INT(range->end_ns)),
		NULL, NULL);
}

static struct error *add_ranges(Store *store, Transaction *transaction, GArray *ranges)
{
	uint64_t limit = store->options.apart ? 0 : store->options.max_disk;
	unsigned rows_max = limit ? CLAMP(limit / MAX_DISK_PER_ROW, ROWS_MIN, ROWS_MAX) : ROWS_MAX;

	if (ranges->len == 0)
		return NULL;
	TRY(transaction_run(transaction,
			    "SELECT id, host, labels, start_ns, end_ns FROM expired_ranges",
			    SQL_NO_ARGS, take_range, ranges));
	join_by_host(ranges, rows_max);
	join_oldest(ranges, rows_max);
	for (unsigned i = 0; i < ranges->len; i++)
		TRY(store_range(transaction, range_at(ranges, i)));
	return NULL;
}

static GArray *ranges_new(void)
{
	GArray *ranges = g_array_new(false, false, sizeof(struct range));

	g_array_set_clear_func(ranges, range_clear);
	return ranges;
}

struct error *expired_ranges_add_objects(Store *store, Transaction *transaction,
					 const GArray *objects)
{
	g_autoptr(GArray) ranges = ranges_new();

	for (unsigned i = 0; i < objects->len; i++)
		TRY(transaction_run(
			transaction,
			"SELECT 0, hosts.name, labels, start_ns, end_ns FROM runs" FROM_STREAMS
			"WHERE object = $1",
			SQL_ARGS(SQL_INT(stored_object_at(objects, i)->id)), take_range, ranges));
	return add_ranges(store, transaction, ranges);
}

struct error *expired_ranges_add_tombstones(Store *store, Transaction *transaction,
					    int64_t before_ns)
{
	g_autoptr(GArray) ranges = ranges_new();

	TRY(transaction_run(
		transaction,
		"SELECT 0, hosts.name, labels, start_ns, end_ns FROM tombstones" FROM_STREAMS
		"WHERE arrival < $1",
		SQL_ARGS(SQL_INT(before_ns)), take_range, ranges));
	return add_ranges(store, transaction, ranges);
}
