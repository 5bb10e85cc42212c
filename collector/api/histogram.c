/* Handles GET histogram, which answers in JSON, in CSV, or in text with bars. */
#include "collector/query/results/histogram.h"

#include <inttypes.h>

#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/api/reply_warnings.h"
#include "collector/api/table.h"
#include "collector/query/results/summary.h"
#include "shared/printable.h"
#include "shared/units.h"

enum {
	BAR_WIDTH = 40
};

static bool measures_time(const struct histogram *histogram)
{
	return quantity_is_time(query_quantity(histogram->query));
}

static void add_figures(const struct histogram *histogram, const struct histogram_row *row,
			json_t *object)
{
	json_t *quantiles = row->count ? json_object() : json_null();
	json_t *buckets = json_array();

	for (unsigned i = 0; row->count && i < HISTOGRAM_QUANTILES; i++)
		json_object_set_new(quantiles, histogram_quantile_names[i],
				    json_count(row->quantiles[i]));
	for (unsigned i = 0; i < row->bucket_count; i++) {
		const struct histogram_bucket *bucket =
			histogram_bucket_at(histogram, row->first_bucket + i);

		json_array_append_new(
			buckets,
			json_pack("{so so so so}", "min_period", json_count(bucket->min_period),
				  "max_period", json_count(bucket->max_period), "count",
				  json_count(bucket->count), "sum", json_count(bucket->sum)));
	}
	json_object_update_new(object,
			       json_pack("{so so so so so so}", "count", json_count(row->count),
					 "sum", json_count(row->sum), "min",
					 row->count ? json_count(row->min) : json_null(), "max",
					 row->count ? json_count(row->max) : json_null(),
					 "quantiles", quantiles, "buckets", buckets));
}

static void add_row_figures(const void *histogram, size_t index, json_t *object)
{
	add_figures(histogram, histogram_row_at(histogram, index), object);
}

static const char *value_of_row(const void *source, size_t index, unsigned key)
{
	const struct histogram *histogram = source;

	return group_value(histogram->query->groups, histogram_row_at(histogram, index)->group,
			   key);
}

/* Takes histogram, as the other replies do. */
static void reply_json(Request *request, struct histogram *histogram)
{
	const char *event = query_event_name(histogram->query);
	struct sum total = query_total(histogram->query).taken;
	json_t *head = json_pack(
		"{so ss? so so so}", "event", event ? json_text(event) : json_null(), "unit",
		measures_time(histogram) ? "ns" : NULL, "samples", json_count(total.samples),
		"period", json_count(total.period), "row_count", json_count(histogram->row_count));

	add_figures(histogram, &histogram->all, head);
	reply_warnings_add_json(histogram->query, head);
	table_reply_json(request,
			 &(struct table){ .keys = histogram->keys,
					  .row_count = histogram->rows->len,
					  .value = value_of_row,
					  .add_json_figures = add_row_figures,
					  .source = histogram,
					  .free_source = (GDestroyNotify)histogram_free },
			 head);
}

/* The rows that text and CSV show: those of the keys, or else the one of all samples. */
static const struct histogram_row *shown_rows(const struct histogram *histogram, size_t *count)
{
	*count = histogram->keys[0] ? histogram->rows->len : histogram->all.count > 0;
	return histogram->keys[0] && *count ? histogram_row_at(histogram, 0) : &histogram->all;
}

static const char *value_of_bucket(const void *source, size_t index, unsigned key)
{
	const struct histogram *histogram = source;

	return group_value(histogram->query->groups, histogram_bucket_at(histogram, index)->group,
			   key);
}

static void add_bucket_figures(const void *histogram, size_t index, GString *text)
{
	const struct histogram_bucket *bucket = histogram_bucket_at(histogram, index);

	g_string_append_printf(text, "%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64,
			       bucket->min_period, bucket->max_period, bucket->count, bucket->sum);
}

static void reply_csv(Request *request, struct histogram *histogram)
{
	GArray *shown = g_array_new(false, false, sizeof(struct histogram_bucket));
	size_t count = 0;
	const struct histogram_row *rows = shown_rows(histogram, &count);

	for (size_t i = 0; i < count; i++)
		g_array_append_vals(shown, histogram_bucket_at(histogram, rows[i].first_bucket),
				    rows[i].bucket_count);
	g_array_unref(histogram->buckets);
	histogram->buckets = shown;
	reply_warnings_add_headers(request, query_warnings(histogram->query));
	table_reply_csv(request,
			&(struct table){ .keys = histogram->keys,
					 .row_count = shown->len,
					 .value = value_of_bucket,
					 .add_csv_figures = add_bucket_figures,
					 .source = histogram,
					 .free_source = (GDestroyNotify)histogram_free },
			"min_period,max_period,count,sum");
}

static void add_period(GString *text, const struct histogram *histogram, const char *before,
		       int width, uint64_t period)
{
	g_autofree char *shown = measures_time(histogram) ? format_duration(period)
							  : g_strdup_printf("%" PRIu64, period);

	g_string_append_printf(text, "%s%*s", before, width, shown);
}

static void add_heading(GString *text, const struct histogram *histogram,
			const struct histogram_row *row)
{
	g_string_append_c(text, '\n');
	for (unsigned key = 0; histogram->keys[key]; key++) {
		printable_append(text, histogram->keys[key]);
		g_string_append_c(text, '=');
		printable_append(text, group_value(histogram->query->groups, row->group, key));
		g_string_append(text, histogram->keys[key + 1] ? "  " : "\n");
	}
	g_string_append_printf(text, "count %" PRIu64, row->count);
	add_period(text, histogram, ", sum ", 0, row->sum);
	add_period(text, histogram, ", min ", 0, row->min);
	for (unsigned i = 0; i < HISTOGRAM_QUANTILES; i++) {
		g_string_append_printf(text, ", %s", histogram_quantile_names[i]);
		add_period(text, histogram, " ", 0, row->quantiles[i]);
	}
	add_period(text, histogram, ", max ", 0, row->max);
	g_string_append_printf(text, "\n# %10s %12s %12s %12s\n", "From", "Below", "Count", "Sum");
}

static void add_bars(GString *text, const struct histogram *histogram,
		     const struct histogram_row *row)
{
	const struct histogram_bucket *first = histogram_bucket_at(histogram, row->first_bucket);
	const struct histogram_bucket *past = first + row->bucket_count;
	uint64_t most = 1;

	for (const struct histogram_bucket *bucket = first; bucket < past; bucket++)
		most = MAX(most, bucket->count);
	for (const struct histogram_bucket *bucket = first; bucket < past; bucket++) {
		size_t width = (size_t)((double)bucket->count / (double)most * BAR_WIDTH);
		g_autofree char *bar = g_strnfill(MAX(width, 1), '@');

		if (bucket > first && bucket[-1].max_period < bucket->min_period)
			g_string_append_printf(text, "%12s\n", "...");
		add_period(text, histogram, "", 12, bucket->min_period);
		add_period(text, histogram, " ", 12, bucket->max_period);
		g_string_append_printf(text, " %12" PRIu64, bucket->count);
		add_period(text, histogram, " ", 12, bucket->sum);
		g_string_append_printf(text, "  %s\n", bar);
	}
}

static struct error *reply_text(Request *request, const struct histogram *histogram)
{
	g_autoptr(GString) text = g_string_new(NULL);
	size_t count = 0;
	size_t charged = 0;
	const struct histogram_row *rows = shown_rows(histogram, &count);

	summary_append(text, histogram->query);
	if (histogram->rows->len < histogram->row_count)
		g_string_append_printf(text, "# Rows: %u of %zu\n", histogram->rows->len,
				       histogram->row_count);
	for (size_t i = 0; i < count; i++) {
		add_heading(text, histogram, &rows[i]);
		add_bars(text, histogram, &rows[i]);
		TRY(budget_track(histogram->query->plan->budget, &charged, text->allocated_len));
	}
	request_reply(request, 200, "text/plain; charset=utf-8",
		      g_string_free_to_bytes(g_steal_pointer(&text)));
	return NULL;
}

static struct error *check_keys(char *const *keys)
{
	static const char *const fields[] = { "count",      "sum",        "min",
					      "max",        "quantiles",  "buckets",
					      "min_period", "max_period", NULL };

	for (; *keys; keys++) {
		if (g_strv_contains(fields, *keys))
			return error_new(ERROR_USAGE,
					 "by: the label '%s' has the name of a field of a row; "
					 "select its values with match instead",
					 *keys);
	}
	return NULL;
}

struct error *route_histogram(struct service *service, Request *request)
{
	struct table_parameters parameters;
	struct query *query = NULL;
	g_autoptr(Histogram) histogram = NULL;

	TRY(table_read_parameters(request, &parameters));
	TRY(parameters_open_query(service, request, &query));
	TRY(histogram_make(query, request_parameter(request, "by"), parameters.limit, &histogram));
	TRY(check_keys(histogram->keys));
	if (parameters.format == TABLE_TEXT)
		return reply_text(request, histogram);
	if (parameters.format == TABLE_CSV)
		reply_csv(request, g_steal_pointer(&histogram));
	else
		reply_json(request, g_steal_pointer(&histogram));
	return NULL;
}
