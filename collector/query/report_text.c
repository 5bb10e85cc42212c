#include "collector/query/report_text.h"

#include <inttypes.h>

#include "collector/query/caveats.h"

enum {
	PIECE_SIZE = 128 << 10,
	COLUMN_WIDTH_MAX = 60
};

struct lines {
	struct report *report;
	size_t next;
	GString *text; /* what is not sent yet */
	void (*add_row)(struct lines *lines, const struct report_row *row);
	uint64_t period;
	unsigned widths[GROUP_KEYS_MAX];
};

static struct error *next_piece(void *context, GByteArray *out)
{
	struct lines *lines = context;

	while (lines->next < lines->report->rows->len && lines->text->len < PIECE_SIZE)
		lines->add_row(lines, report_row_at(lines->report, lines->next++));
	put_bytes(out, lines->text->str, lines->text->len);
	g_string_truncate(lines->text, 0);
	return NULL;
}

static void lines_free(void *context)
{
	struct lines *lines = context;

	report_free(lines->report);
	g_string_free(lines->text, true);
	g_free(lines);
}

static struct lines *lines_new(struct report *report)
{
	struct lines *lines = g_new0(struct lines, 1);

	lines->report = report;
	lines->text = g_string_new(NULL);
	lines->period = query_total(report->query).taken.period;
	return lines;
}

/* Users' text must not steer the terminal or start a line. */
static void add_printable(GString *text, const char *value)
{
	g_autofree char *valid = g_utf8_make_valid(value, -1);

	for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
		gunichar character = g_utf8_get_char(at);
		g_string_append_unichar(text, g_unichar_iscntrl(character) ? '?' : character);
	}
}

static const char *heading_of(const char *key)
{
	static const char *const headings[][2] = {
		{ "comm", "Command" },
		{ "dso", "Shared Object" },
		{ "symbol", "Symbol" },
		{ "host", "Host" },
		{ "pid", "Pid" },
		{ "tid", "Tid" },
		{ "cpu", "CPU" },
		{ "cgroup", "Cgroup" },
		{ "container", "Container" },
		{ "unit", "Unit" },
		{ "pod", "Pod" },
		{ "srcline", "Source:Line" },
		{ "srcfile", "Source File" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(headings); i++) {
		if (g_str_equal(key, headings[i][0]))
			return headings[i][1];
	}
	return key;
}

/* perf's mark of where a symbol lives, which only its file tells. */
static const char *mark_of(const struct report *report, const struct report_row *row, unsigned key)
{
	if (!(report->place_detail & PLACE_DSO) || !g_str_equal(report->keys[key], "symbol"))
		return "";
	return place_at(report->query->places, row->place)->in_kernel ? "[k] " : "[.] ";
}

static void add_cell(struct lines *lines, unsigned key, const char *mark, const char *value)
{
	g_string_append_printf(lines->text, "  %s", mark);
	add_printable(lines->text, value);
	if (key + 1 == lines->report->key_count) {
		g_string_append_c(lines->text, '\n');
		return;
	}
	for (size_t width = strlen(mark) + g_utf8_strlen(value, -1); width < lines->widths[key];
	     width++)
		g_string_append_c(lines->text, ' ');
}

static double percent(uint64_t part, uint64_t whole)
{
	return whole ? 100.0 * (double)part / (double)whole : 0;
}

static void add_table_row(struct lines *lines, const struct report_row *row)
{
	g_string_append_printf(lines->text, "  %7.2f%%  %7.2f%%  %12" PRIu64,
			       percent(row->self.period, lines->period),
			       percent(row->total, lines->period), row->self.samples);
	for (unsigned key = 0; key < lines->report->key_count; key++)
		add_cell(lines, key, mark_of(lines->report, row, key),
			 report_value(lines->report, row, key));
}

static void measure_columns(struct lines *lines)
{
	const struct report *report = lines->report;

	for (unsigned key = 0; key < report->key_count; key++) {
		size_t width = strlen(heading_of(report->keys[key]));

		for (size_t i = 0; i < lines->report->rows->len; i++) {
			const struct report_row *row = report_row_at(report, i);
			width = MAX(width,
				    strlen(mark_of(report, row, key)) +
					    g_utf8_strlen(report_value(report, row, key), -1));
		}
		lines->widths[key] = MIN(width, COLUMN_WIDTH_MAX);
	}
}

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
	if (loss->missing_chunks)
		g_string_append_printf(text, "# Missing chunks: %" PRIu64 " have not arrived\n",
				       loss->missing_chunks);
	if (loss->throttles)
		g_string_append_printf(
			text, "# Throttled: the kernel paused the event %" PRIu64 " times\n",
			loss->throttles);
}

static void add_summary(struct lines *lines)
{
	const struct query *query = lines->report->query;
	struct loss loss = query_loss(query);
	g_autoptr(GPtrArray) warnings = query_warnings(query);

	g_string_append_printf(lines->text, "# Samples: %" PRIu64,
			       query_total(query).taken.samples);
	if (query_event_name(query)) {
		g_string_append(lines->text, " of event '");
		add_printable(lines->text, query_event_name(query));
		g_string_append_c(lines->text, '\'');
	}
	g_string_append_printf(lines->text, "\n# Event count: %" PRIu64 "\n", lines->period);
	add_loss(lines->text, &loss);
	for (unsigned i = 0; i < warnings->len; i++) {
		g_string_append(lines->text, "# Warning: ");
		add_printable(lines->text, g_ptr_array_index(warnings, i));
		g_string_append_c(lines->text, '\n');
	}
}

void report_reply_text(Request *request, struct report *report)
{
	struct lines *lines = lines_new(report);

	lines->add_row = add_table_row;
	measure_columns(lines);
	add_summary(lines);
	g_string_append(lines->text, "#\n# Overhead  Children       Samples");
	for (unsigned key = 0; key < report->key_count; key++)
		add_cell(lines, key, "", heading_of(report->keys[key]));
	g_string_append(lines->text, "# ........  ........  ............");
	for (unsigned key = 0; key < report->key_count; key++) {
		g_autofree char *dots = g_strnfill(lines->widths[key], '.');
		add_cell(lines, key, "", dots);
	}
	g_string_append(lines->text, "#\n");
	request_reply_stream(request, &(struct reply_stream){ "text/plain; charset=utf-8", NULL,
							      next_piece, lines_free, lines });
}

/* RFC 4180. A spreadsheet would run a cell that starts like a formula, unless a ' comes first. */
static void add_csv_text(GString *text, const char *value)
{
	bool quoted = value[strcspn(value, ",\"\r\n;\t")] != '\0';

	if (quoted)
		g_string_append_c(text, '"');
	if (*value && strchr("=+-@\t\r", *value))
		g_string_append_c(text, '\'');
	for (const char *at = value; *at; at++) {
		if (*at == '"')
			g_string_append_c(text, '"');
		g_string_append_c(text, *at);
	}
	if (quoted)
		g_string_append_c(text, '"');
}

static void add_csv_row(struct lines *lines, const struct report_row *row)
{
	for (unsigned key = 0; key < lines->report->key_count; key++) {
		const char *value = report_value(lines->report, row, key);

		if (report_key_is_number(lines->report, key))
			g_string_append(lines->text, value);
		else
			add_csv_text(lines->text, value);
		g_string_append_c(lines->text, ',');
	}
	g_string_append_printf(lines->text, "%" PRIu64 ",%" PRIu64 ",%" PRIu64 "\r\n",
			       row->self.samples, row->self.period, row->total);
}

void report_reply_csv(Request *request, struct report *report)
{
	struct lines *lines = lines_new(report);

	lines->add_row = add_csv_row;
	for (unsigned key = 0; key < report->key_count; key++)
		g_string_append_printf(lines->text, "%s,", report->keys[key]);
	g_string_append(lines->text, "samples,self,total\r\n");
	caveats_add_to_headers(report->query, request);
	request_reply_stream(request, &(struct reply_stream){ "text/csv; charset=utf-8", NULL,
							      next_piece, lines_free, lines });
}
