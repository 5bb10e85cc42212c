/* GET diff */
#include <inttypes.h>

#include "collector/query/caveats.h"
#include "collector/query/diff.h"
#include "collector/query/json_list.h"
#include "collector/query/report_request.h"
#include "collector/query/report_text.h"
#include "collector/query/routes.h"
#include "collector/query/table.h"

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

static void release(void *diff)
{
	diff_free(diff);
}

/* Adds the row's value for each of columns. */
static json_t *add_figures(const struct diff *diff, const struct diff_row *row, json_t *object)
{
	const char *const *column = columns;

	for (enum side side = 0; side < SIDE_COUNT; side++) {
		json_object_set_new(object, *column++, json_count(row->sides[side].self.samples));
		json_object_set_new(object, *column++, json_count(row->sides[side].self.period));
		json_object_set_new(object, *column++, json_count(row->sides[side].total));
	}
	for (enum side side = 0; side < SIDE_COUNT; side++)
		json_object_set_new(object, *column++, json_real(share_of(diff, row, side)));
	json_object_set_new(object, *column++, json_real(row->change));
	json_object_set_new(object, *column++, json_real(row->verdict.p_value));
	json_object_set_new(object, *column, json_boolean(row->verdict.significant));
	return object;
}

static json_t *row_json(void *context, size_t index)
{
	const struct diff *diff = context;
	const struct report *report = diff->reports[SIDE_CURRENT];
	json_t *object = json_object();

	for (unsigned key = 0; key < report->key_count; key++)
		json_object_set_new(
			object, report->keys[key],
			report_value_json(report->keys[key], diff_value(row_at(diff, index), key)));
	return add_figures(diff, row_at(diff, index), object);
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

	caveats_add_to_json(diff->reports[side]->query, object);
	return object;
}

static void reply_json(Request *request, struct diff *diff)
{
	json_t *head = side_json(diff, SIDE_CURRENT);

	if (!diff->totals[SIDE_CURRENT].samples && diff->totals[SIDE_BASE].samples &&
	    !diff->reports[SIDE_CURRENT]->query->selection->event)
		json_object_set_new(head, "event", event_json(diff, SIDE_BASE));
	json_object_set_new(head, "base", side_json(diff, SIDE_BASE));
	json_object_set_new(head, "row_count", json_count(diff->row_count));
	json_object_set_new(head, "significant_count", json_count(diff->significant_count));
	json_list_reply(request, &(struct json_list){ head, "rows", diff->rows->len, row_json,
						      release, diff });
}

static const char *cell(void *diff, size_t row, unsigned key)
{
	return diff_value(row_at(diff, row), key);
}

static struct table table_of(struct diff *diff)
{
	return (struct table){ .keys = diff->reports[SIDE_CURRENT]->keys,
			       .row_count = diff->rows->len,
			       .value = cell,
			       .release = release,
			       .context = diff };
}

static void add_text_figures(void *diff, size_t index, GString *text)
{
	const struct diff_row *row = row_at(diff, index);

	g_string_append_printf(text, "  %7.2f%%  %7.2f%%  %+7.2f%% %c",
			       100 * share_of(diff, row, SIDE_BASE),
			       100 * share_of(diff, row, SIDE_CURRENT), 100 * row->change,
			       row->verdict.significant ? '*' : ' ');
}

static void reply_text(Request *request, struct diff *diff)
{
	g_autoptr(GString) head = g_string_new("# Baseline\n");
	struct table table = table_of(diff);

	report_add_summary(head, diff->reports[SIDE_BASE]->query);
	g_string_append(head, "#\n# Selection\n");
	report_add_summary(head, diff->reports[SIDE_CURRENT]->query);
	g_string_append_printf(head, "#\n# Changes beyond sampling noise (*): %zu of %zu rows\n",
			       diff->significant_count, diff->row_count);
	table.add_figures = add_text_figures;
	table_reply_text(request, &table, head->str, "Baseline  Overhead    Change  ",
			 "........  ........  ..........");
}

static void add_csv_figures(void *diff, size_t index, GString *text)
{
	g_autoptr(json_t) figures = add_figures(diff, row_at(diff, index), json_object());

	for (const char *const *column = columns; *column; column++) {
		g_autofree char *figure = json_dumps(json_object_get(figures, *column),
						     JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
		g_string_append_printf(text, "%s%s", column == columns ? "" : ",", figure);
	}
}

static void reply_csv(Request *request, struct diff *diff)
{
	g_autofree char *headings = g_strjoinv(",", (char **)columns);
	struct table table = table_of(diff);

	for (enum side side = 0; side < SIDE_COUNT; side++)
		caveats_add_to_headers(diff->reports[side]->query, request);
	table.add_figures = add_csv_figures;
	table_reply_csv(request, &table, headings);
}

struct error *route_diff(struct service *service, Request *request)
{
	static void (*const replies[])(Request *, struct diff *) = {
		[REPORT_JSON] = reply_json, [REPORT_TEXT] = reply_text, [REPORT_CSV] = reply_csv
	};
	struct report_request asked;
	g_autoptr(Diff) diff = NULL;

	TRY(report_request_read(request, &asked));
	TRY(diff_make(service, request, asked.by, asked.limit, &diff));
	for (char **key = diff->reports[SIDE_CURRENT]->keys; *key; key++) {
		if (g_strv_contains(columns, *key))
			return error_new(
				ERROR_USAGE,
				"by: a diff has a column '%s' of its own: compare this label's values with match and base_match",
				*key);
	}
	replies[asked.format](request, g_steal_pointer(&diff));
	return NULL;
}
