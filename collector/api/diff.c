/* Handles GET diff, which compares the reports of two selections in JSON, CSV or text. */

#include "collector/query/results/diff.h"
#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/api/reply_warnings.h"
#include "collector/api/table.h"
#include "collector/query/results/summary.h"

static const char *const columns[] = {
	"samples", "self",       "total",  "base_samples", "base_self",   "base_total",
	"share",   "base_share", "change", "p_value",      "significant", NULL,
};

static const struct diff_row *row_at(const struct diff *diff, size_t index)
{
	return g_ptr_array_index(diff->rows, index);
}

static double share_of(const struct diff *diff, const struct diff_row *row, enum side side)
{
	return diff_share(diff, side, row->sides[side].self.period);
}

/* Adds the row's value for each of columns. */
static void add_json_figures(const void *diff, size_t index, json_t *object)
{
	const struct diff_row *row = row_at(diff, index);
	const char *const *column = columns;

	for (enum side side = 0; side < SIDE_COUNT; side++) {
		json_object_set_new(object, *column++, json_count(row->sides[side].self.samples));
		json_object_set_new(object, *column++, json_count(row->sides[side].self.period));
		json_object_set_new(object, *column++, json_count(row->sides[side].total));
	}
	for (enum side side = 0; side < SIDE_COUNT; side++)
		json_object_set_new(object, *column++, json_real(share_of(diff, row, side)));
	json_object_set_new(object, *column++, json_real(row->change));
	json_object_set_new(object, *column++, json_real(row->significance.p_value));
	json_object_set_new(object, *column, json_boolean(row->significance.significant));
}

static json_t *event_json(const struct diff *diff, enum side side)
{
	const char *event = query_event_name(diff->reports[side]->query);

	return event ? json_text(event) : json_null();
}

static json_t *side_json(const struct diff *diff, enum side side)
{
	json_t *object = json_pack("{so so so}", "event", event_json(diff, side), "samples",
				   json_count(diff->totals[side].samples), "period",
				   json_count(diff->totals[side].period));

	reply_warnings_add_json(diff->reports[side]->query, object);
	return object;
}

static json_t *head_json(const struct diff *diff)
{
	json_t *head = side_json(diff, SIDE_CURRENT);

	if (!diff->totals[SIDE_CURRENT].samples && diff->totals[SIDE_BASE].samples &&
	    !diff->reports[SIDE_CURRENT]->query->selection->event)
		json_object_set_new(head, "event", event_json(diff, SIDE_BASE));
	json_object_set_new(head, "base", side_json(diff, SIDE_BASE));
	json_object_set_new(head, "row_count", json_count(diff->row_count));
	json_object_set_new(head, "significant_count", json_count(diff->significant_count));
	return head;
}

static const char *value_of(const void *diff, size_t row, unsigned key)
{
	return diff_value(row_at(diff, row), key);
}

static void add_text_figures(const void *diff, size_t index, GString *text)
{
	const struct diff_row *row = row_at(diff, index);

	g_string_append_printf(text, "  %7.2f%%  %7.2f%%  %+7.2f%% %c",
			       100 * share_of(diff, row, SIDE_BASE),
			       100 * share_of(diff, row, SIDE_CURRENT), 100 * row->change,
			       row->significance.significant ? '*' : ' ');
}

static char *head_text(const struct diff *diff)
{
	GString *head = g_string_new("# Baseline\n");

	summary_append(head, diff->reports[SIDE_BASE]->query);
	g_string_append(head, "#\n# Selection\n");
	summary_append(head, diff->reports[SIDE_CURRENT]->query);
	g_string_append_printf(head, "#\n# Changes beyond sampling noise (*): %zu of %zu rows\n",
			       diff->significant_count, diff->row_count);
	return g_string_free(head, false);
}

static void add_csv_figures(const void *diff, size_t index, GString *text)
{
	g_autoptr(json_t) figures = json_object();

	add_json_figures(diff, index, figures);
	for (const char *const *column = columns; *column; column++) {
		g_autofree char *figure = json_dumps(json_object_get(figures, *column),
						     JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
		g_string_append_printf(text, "%s%s", column == columns ? "" : ",", figure);
	}
}

/* Takes diff. */
static void reply(Request *request, struct diff *diff, enum table_format format)
{
	struct table table = {
		.keys = diff->reports[SIDE_CURRENT]->keys,
		.row_count = diff->rows->len,
		.value = value_of,
		.add_json_figures = add_json_figures,
		.add_text_figures = add_text_figures,
		.add_csv_figures = add_csv_figures,
		.source = diff,
		.free_source = (GDestroyNotify)diff_free,
	};

	if (format == TABLE_JSON) {
		table_reply_json(request, &table, head_json(diff));
	} else if (format == TABLE_TEXT) {
		g_autofree char *head = head_text(diff);

		table_reply_text(request, &table, head, "Baseline  Overhead    Change  ",
				 "........  ........  ..........");
	} else {
		g_autofree char *headings = g_strjoinv(",", (char **)columns);

		for (enum side side = 0; side < SIDE_COUNT; side++)
			reply_warnings_add_headers(request,
						   query_warnings(diff->reports[side]->query));
		table_reply_csv(request, &table, headings);
	}
}

struct error *route_diff(struct service *service, Request *request)
{
	struct table_parameters parameters;
	g_autoptr(Selection) current = NULL;
	g_autoptr(Selection) base = NULL;
	g_autoptr(Diff) diff = NULL;

	TRY(table_read_parameters(request, &parameters));

	int64_t now_ns = catalog_now(service->catalog, NULL);
	TRY(parameters_read_base_selection(request, now_ns, &base));
	TRY(parameters_read_selection(request, now_ns, &current));
	TRY(parameters_read_weight(request, base));
	TRY(parameters_read_weight(request, current));
	TRY(diff_make(service_query_context(service, request), current, base, parameters.by,
		      parameters.limit, &diff));
	for (char **key = diff->reports[SIDE_CURRENT]->keys; *key; key++) {
		if (g_strv_contains(columns, *key))
			return error_new(
				ERROR_USAGE,
				"by: a diff has a column '%s' of its own: compare this label's values with match and base_match",
				*key);
	}
	reply(request, g_steal_pointer(&diff), parameters.format);
	return NULL;
}
