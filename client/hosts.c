/* `perfleet hosts` prints the collector's list of hosts as a table, or as names or JSON. */
#include <inttypes.h>

#include "client/commands.h"
#include "client/terminal.h"
#include "shared/files.h"
#include "shared/json.h"
#include "shared/log.h"
#include "shared/printable.h"
#include "shared/units.h"

enum column {
	COLUMN_NAME,
	COLUMN_LAST_SEEN,
	COLUMN_CHUNKS,
	COLUMN_MISSING,
	COLUMN_DROPPED,
	COLUMN_OFFSET,
	COLUMN_ERROR,
	COLUMN_LABELS,
	COLUMN_COUNT,
};

static const char *const headings[COLUMN_COUNT] = {
	"Host", "Last seen", "Chunks", "Missing", "Dropped", "Clock offset", "Error", "Labels",
};

/* In the largest unit that leaves a whole part. */
static char *duration_text(double ns, const char *format)
{
	static const struct {
		double ns;
		const char *name;
	} units[] = { { 86400e9, "d" }, { 3600e9, "h" }, { 60e9, "m" },
		      { 1e9, "s" },     { 1e6, "ms" },   { 1e3, "us" } };
	size_t i = 0;

	while (i + 1 < G_N_ELEMENTS(units) && ABS(ns) < units[i].ns)
		i++;
	return g_strdup_printf(format, ns / units[i].ns, units[i].name);
}

static char *age_text(json_t *time, int64_t now_seconds)
{
	int64_t ns = 0;
	g_autoptr(Error) err = parse_time(json_string_value(time) ?: "", 0, &ns);
	int64_t seconds = now_seconds - ns / NS_PER_SECOND;

	if (err)
		return g_strdup("-");
	return seconds < 1 ? g_strdup("0s ago")
			   : duration_text((double)seconds * 1e9, "%.0f%s ago");
}

static char *clock_text(json_t *host, const char *key, const char *format)
{
	json_t *ns = json_object_get(json_object_get(host, "clock"), key);

	return json_is_number(ns) ? duration_text(json_number_value(ns), format) : g_strdup("-");
}

static char *count_text(json_t *host, const char *key)
{
	return g_strdup_printf("%" PRId64, (int64_t)json_integer_value(json_object_get(host, key)));
}

static char *name_text(json_t *host)
{
	return printable_text(json_string_value(json_object_get(host, "name")) ?: "", -1, '?');
}

static char *labels_text(json_t *labels)
{
	GString *text = g_string_new(NULL);
	const char *key;
	json_t *value;

	json_object_foreach(labels, key, value)
		g_string_append_printf(text, "%s%s=%s", text->len ? " " : "", key,
				       json_string_value(value) ?: "");
	return g_string_free(text, false);
}

static void add_cells(GPtrArray *cells, json_t *host, int64_t now_seconds)
{
	g_ptr_array_add(cells, name_text(host));
	g_ptr_array_add(cells, age_text(json_object_get(host, "last_seen"), now_seconds));
	g_ptr_array_add(cells, count_text(host, "chunks"));
	g_ptr_array_add(cells, count_text(host, "missing_chunks"));
	g_ptr_array_add(cells, count_text(host, "dropped_chunks"));
	g_ptr_array_add(cells, clock_text(host, "offset_ns", "%+.1f%s"));
	g_ptr_array_add(cells, clock_text(host, "error_ns", "%.1f%s"));
	g_ptr_array_add(cells, labels_text(json_object_get(host, "labels")));
}

static const char *row_style(char *const *row, bool is_heading)
{
	if (is_heading)
		return STYLE_BOLD;
	return g_str_equal(row[COLUMN_MISSING], "0") && g_str_equal(row[COLUMN_DROPPED], "0")
		       ? NULL
		       : STYLE_YELLOW;
}

static void add_row(GString *out, char *const *row, const size_t *widths, const char *style)
{
	g_autoptr(GString) line = g_string_new(NULL);

	g_string_printf(line, "%s%*s", row[COLUMN_NAME],
			(int)(widths[COLUMN_NAME] - terminal_width_of(row[COLUMN_NAME])), "");
	for (enum column column = COLUMN_LAST_SEEN; column < COLUMN_LABELS; column++)
		g_string_append_printf(line, "  %*s", (int)widths[column], row[column]);
	if (*row[COLUMN_LABELS])
		g_string_append_printf(line, "  %s", row[COLUMN_LABELS]);
	terminal_append(out, style, (struct span){ (const uint8_t *)line->str, line->len },
			SIZE_MAX);
	g_string_append_c(out, '\n');
}

static void add_table(GString *out, json_t *hosts, int64_t now_seconds, bool colour)
{
	g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
	size_t widths[COLUMN_COUNT] = { 0 };

	for (enum column column = 0; column < COLUMN_COUNT; column++)
		g_ptr_array_add(cells, g_strdup(headings[column]));
	for (size_t i = 0; i < json_array_size(hosts); i++)
		add_cells(cells, json_array_get(hosts, i), now_seconds);
	for (unsigned i = 0; i < cells->len; i++)
		widths[i % COLUMN_COUNT] =
			MAX(widths[i % COLUMN_COUNT], terminal_width_of(cells->pdata[i]));
	for (unsigned i = 0; i < cells->len; i += COLUMN_COUNT) {
		char *const *row = (char *const *)&cells->pdata[i];

		add_row(out, row, widths, colour ? row_style(row, i == 0) : NULL);
	}
}

static void add_names(GString *out, json_t *hosts)
{
	for (size_t i = 0; i < json_array_size(hosts); i++) {
		g_autofree char *name = name_text(json_array_get(hosts, i));

		g_string_append_printf(out, "%s\n", name);
	}
}

struct error *command_hosts(const struct flags *flags, Connection *connection)
{
	g_autoptr(GString) uri = flags_make_uri(flags, "hosts", NULL);
	g_autoptr(GString) body = g_string_new(NULL);
	g_autoptr(GString) out = g_string_new(NULL);

	TRY(connection_get_whole(connection, uri->str, NULL, body));
	connection_log_warnings(connection);

	g_autoptr(json_t) answer = json_loadb(body->str, body->len, 0, NULL);
	json_t *hosts = json_object_get(answer, "hosts");
	if (!json_is_array(hosts))
		return error_new(ERROR_INVALID, "%s: not the answer of a perfleet collector",
				 connection_address(connection));

	if (flags->format == FORMAT_JSON) {
		terminal_append_json(out, answer);
	} else if (flags->format == FORMAT_NAMES) {
		add_names(out, hosts);
	} else if (json_array_size(hosts)) {
		add_table(out, hosts, connection_answer_time(connection),
			  terminal_uses_colour(flags->colour));
	} else if (flags->parameters->len) {
		log_info("no host has data in this selection");
	} else {
		log_info("no hosts yet; start one with: perfleet-agent record -a --collector %s",
			 connection_address(connection));
	}
	return fd_write_all(STDOUT_FILENO, (struct span){ (const uint8_t *)out->str, out->len },
			    "standard output");
}
