/* `perfleet hosts` prints the collector's list of hosts as a table, or as names or JSON. */
#include "client/commands.h"
#include "client/table.h"
#include "client/terminal.h"
#include "shared/files.h"
#include "shared/log.h"

static const struct table_column columns[] = {
	{ "Host" },          { "Last seen", true },    { "Chunks", true }, { "Missing", true },
	{ "Dropped", true }, { "Clock offset", true }, { "Error", true },  { "Labels" },
};

static char *clock_cell(json_t *host, const char *key, const char *format)
{
	json_t *ns = json_object_get(json_object_get(host, "clock"), key);

	return json_is_number(ns) ? table_duration_cell(json_number_value(ns), format)
				  : g_strdup("-");
}

static void add_cells(GPtrArray *cells, json_t *host, int64_t now_seconds)
{
	g_ptr_array_add(cells, table_text_cell(host, "name"));
	g_ptr_array_add(cells, table_age_cell(host, "last_seen", now_seconds));
	g_ptr_array_add(cells, table_count_cell(host, "chunks"));
	g_ptr_array_add(cells, table_count_cell(host, "missing_chunks"));
	g_ptr_array_add(cells, table_count_cell(host, "dropped_chunks"));
	g_ptr_array_add(cells, clock_cell(host, "offset_ns", "%+.1f%s"));
	g_ptr_array_add(cells, clock_cell(host, "error_ns", "%.1f%s"));
	g_ptr_array_add(cells, table_labels_cell(host, "labels"));
}

struct error *command_hosts(const struct flags *flags, Connection *connection)
{
	static const struct table_layout layout = { columns, G_N_ELEMENTS(columns), add_cells,
						    table_row_lacks_chunks };
	g_autoptr(GString) uri = flags_make_uri(flags, "hosts", NULL);
	g_autoptr(GString) out = g_string_new(NULL);
	g_autoptr(json_t) answer = NULL;

	TRY(connection_ask(connection, "GET", uri->str, "hosts", &answer));
	connection_log_warnings(connection);

	json_t *hosts = json_object_get(answer, "hosts");
	if (flags->format == FORMAT_JSON) {
		terminal_append_json(out, answer);
	} else if (flags->format == FORMAT_NAMES) {
		table_append_column(out, hosts, "name");
	} else if (json_array_size(hosts)) {
		table_append(out, &layout, hosts, connection_answer_time(connection),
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
