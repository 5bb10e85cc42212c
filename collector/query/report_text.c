#include "collector/query/report_text.h"

#include <inttypes.h>

#include "collector/query/caveats.h"
#include "collector/query/table.h"
#include "shared/units.h"

static void add_loss(GString *text, const struct loss *loss)
{
	if (loss->share > 0)
		g_string_append_printf(
			text,
			"# Lost: %.2f%% of the samples are missing: %" PRIu64
			" lost events in %" PRIu64 " LOST records, %" PRIu64
			" lost by the hardware, %" PRIu64 " dropped by a full spool\n",
			MAX(100 * loss->share, 0.01), loss->lost_events, loss->lost_records,
			loss->lost_samples, loss->dropped_samples);
	if (loss->unsampled_ns)
		g_string_append_printf(text, "# Unsampled: %.3f s of CPU time has no samples\n",
				       MAX((double)loss->unsampled_ns / NS_PER_SECOND, 0.001));
	if (loss->missing_chunks)
		g_string_append_printf(text, "# Missing chunks: %" PRIu64 " have not arrived\n",
				       loss->missing_chunks);
	if (loss->throttles)
		g_string_append_printf(
			text, "# Throttled: the kernel paused the event %" PRIu64 " times\n",
			loss->throttles);
}

void report_add_summary(GString *text, const struct query *query)
{
	struct loss loss = query_loss(query);
	g_autoptr(GPtrArray) warnings = query_warnings(query);

	g_string_append_printf(text, "# Samples: %" PRIu64, query_total(query).taken.samples);
	if (query_event_name(query)) {
		g_string_append(text, " of event '");
		table_add_printable(text, query_event_name(query));
		g_string_append_c(text, '\'');
	}
	g_string_append_printf(text, "\n# Event count: %" PRIu64 "\n",
			       query_total(query).taken.period);
	add_loss(text, &loss);
	for (unsigned i = 0; i < warnings->len; i++) {
		g_string_append(text, "# Warning: ");
		table_add_printable(text, g_ptr_array_index(warnings, i));
		g_string_append_c(text, '\n');
	}
}

char **report_summary_lines(const struct query *query)
{
	g_autoptr(GString) text = g_string_new(NULL);

	report_add_summary(text, query);
	g_string_truncate(text, text->len - strlen("\n"));
	return g_strsplit(text->str + strlen("# "), "\n# ", -1);
}

static const char *value_of(void *report, size_t row, unsigned key)
{
	return report_value(report, report_row_at(report, row), key);
}

/* perf's mark of where a symbol lives, which only its file tells. */
static const char *mark_of(void *context, size_t row, unsigned key)
{
	const struct report *report = context;

	if (!(report->place_detail & PLACE_DSO) || !g_str_equal(report->keys[key], "symbol"))
		return "";
	return place_at(report->query->places, report_row_at(report, row)->place)->in_kernel
		       ? "[k] "
		       : "[.] ";
}

static void release(void *report)
{
	report_free(report);
}

static double percent(uint64_t part, uint64_t whole)
{
	return whole ? 100.0 * (double)part / (double)whole : 0;
}

static void add_text_figures(void *context, size_t index, GString *text)
{
	const struct report *report = context;
	const struct report_row *row = report_row_at(report, index);
	uint64_t period = query_total(report->query).taken.period;

	g_string_append_printf(text, "  %7.2f%%  %7.2f%%  %12" PRIu64,
			       percent(row->self.period, period), percent(row->total, period),
			       row->self.samples);
}

void report_reply_text(Request *request, struct report *report)
{
	struct table table = { report->keys,     report->rows->len, value_of, mark_of,
			       add_text_figures, release,           report };
	g_autoptr(GString) head = g_string_new(NULL);

	report_add_summary(head, report->query);
	table_reply_text(request, &table, head->str, "Overhead  Children       Samples",
			 "........  ........  ............");
}

static void add_csv_figures(void *report, size_t index, GString *text)
{
	const struct report_row *row = report_row_at(report, index);

	g_string_append_printf(text, "%" PRIu64 ",%" PRIu64 ",%" PRIu64, row->self.samples,
			       row->self.period, row->total);
}

void report_reply_csv(Request *request, struct report *report)
{
	struct table table = { report->keys,    report->rows->len, value_of, NULL,
			       add_csv_figures, release,           report };

	caveats_add_to_headers(report->query, request);
	table_reply_csv(request, &table, "samples,self,total");
}
