/* `perfleet streams` lists the collector's streams, and `perfleet delete` deletes them. */
#include <inttypes.h>

#include "client/commands.h"
#include "client/table.h"
#include "client/text_lines.h"
#include "shared/chunk/envelope.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/printable.h"
#include "shared/units.h"

enum {
	PAGE_STREAMS = 10000
};

static const struct table_column columns[] = {
	{ "Stream" },       { "Host" },         { "Kind" },   { "State" },  { "From" },
	{ "Length", true }, { "Chunks", true }, { "Events" }, { "Labels" },
};

static void add_time_cells(GPtrArray *cells, json_t *stream)
{
	int64_t from_ns = 0, to_ns = 0;
	bool known = read_time(stream, "from", &from_ns) && read_time(stream, "to", &to_ns);

	g_ptr_array_add(cells, table_time_cell(stream, "from"));
	g_ptr_array_add(cells,
			known ? table_duration_cell((double)to_ns - (double)from_ns, "%.1f%s")
			      : g_strdup("-"));
}

static char *events_cell(json_t *events)
{
	GString *text = g_string_new(NULL);

	for (size_t i = 0; i < json_array_size(events); i++) {
		g_string_append(text, i ? "," : "");
		printable_append(text, json_string_value(json_array_get(events, i)) ?: "");
	}
	return g_string_free(text, false);
}

static void add_cells(GPtrArray *cells, json_t *stream, int64_t now_seconds)
{
	bool imported = json_is_true(json_object_get(stream, "imported"));

	g_ptr_array_add(cells, table_text_cell(stream, "id"));
	g_ptr_array_add(cells, table_text_cell(stream, "host"));
	g_ptr_array_add(cells, g_strdup(imported ? "import" : "live"));
	g_ptr_array_add(cells, table_text_cell(stream, "state"));
	add_time_cells(cells, stream);
	g_ptr_array_add(cells, table_count_cell(stream, "chunks"));
	g_ptr_array_add(cells, events_cell(json_object_get(stream, "events")));
	g_ptr_array_add(cells, table_labels_cell(stream, "labels"));
}

static bool lacks_chunks(json_t *stream)
{
	return table_row_lacks_chunks(stream) ||
	       g_strcmp0(json_string_value(json_object_get(stream, "state")), "pending") == 0;
}

/* Replaces *cursor by that of the next page, or by NULL after the last. */
static struct error *fetch_page(const struct flags *flags, Connection *connection, uint64_t limit,
				char **cursor, json_t *streams)
{
	g_autoptr(GString) uri =
		flags_make_uri(flags, "streams", (const char *const[]){ "limit", NULL });
	g_autofree char *count = g_strdup_printf("%" PRIu64, limit);
	g_autofree char *from = g_steal_pointer(cursor);
	g_autoptr(json_t) answer = NULL;

	uri_add_parameter(uri, "limit", count);
	if (from)
		uri_add_parameter(uri, "cursor", from);
	TRY(connection_ask(connection, "GET", uri->str, "streams", &answer));

	json_t *page = json_object_get(answer, "streams");
	json_array_extend(streams, page);
	if (json_array_size(page))
		*cursor = g_strdup(json_string_value(json_object_get(answer, "next_cursor")));
	return NULL;
}

static struct error *fetch_streams(const struct flags *flags, Connection *connection,
				   json_t *streams)
{
	g_autofree char *cursor = NULL;
	uint64_t limit = 0;

	TRY(error_wrap(parse_count(flags_parameter(flags, "limit") ?: "0", 0, UINT64_MAX, &limit),
		       "--limit"));
	limit = limit ?: UINT64_MAX;
	do {
		TRY(fetch_page(flags, connection,
			       MIN(limit - json_array_size(streams), PAGE_STREAMS), &cursor,
			       streams));
	} while (cursor && json_array_size(streams) < limit);
	return NULL;
}

struct error *command_streams(const struct flags *flags, Connection *connection)
{
	static const struct table_layout layout = { columns, G_N_ELEMENTS(columns), add_cells,
						    lacks_chunks };
	g_autoptr(json_t) answer = json_pack("{s[]}", "streams");
	json_t *streams = json_object_get(answer, "streams");
	g_autoptr(GString) out = g_string_new(NULL);

	TRY(fetch_streams(flags, connection, streams));
	if (flags->format == FORMAT_JSON)
		terminal_append_json(out, answer);
	else if (flags->format == FORMAT_IDS)
		table_append_column(out, streams, "id");
	else if (json_array_size(streams))
		table_append(out, &layout, streams, 0, terminal_uses_colour(flags->colour));
	else
		log_info("no stream has data in this selection");
	return fd_write_all(STDOUT_FILENO, (struct span){ (const uint8_t *)out->str, out->len },
			    "standard output");
}

static struct error *delete_one(Connection *connection, bool is_host, const char *name)
{
	g_autoptr(GString) uri = g_string_new(is_host ? "hosts/" : "streams/");
	g_autoptr(json_t) answer = NULL;

	g_string_append_uri_escaped(uri, name, NULL, false);
	TRY(connection_ask(connection, "DELETE", uri->str, "deleted_streams", &answer));

	int64_t streams = json_integer_value(json_object_get(answer, "deleted_streams"));
	if (is_host)
		log_info("deleted host '%s', with %" PRId64 " stream%s", name, streams,
			 streams == 1 ? "" : "s");
	else
		log_info("deleted stream %s", name);
	return NULL;
}

struct error *command_delete(const struct flags *flags, Connection *connection)
{
	const GPtrArray *words = flags->operands;
	bool is_host = words->len && g_str_equal(words->pdata[0], "host");

	if (words->len < 2 || !(is_host || g_str_equal(words->pdata[0], "stream")))
		return error_new(
			ERROR_USAGE,
			"say what to delete: `host NAME` or `stream ID`; `perfleet streams` lists both");
	/* A wrong call deletes nothing. */
	for (unsigned i = 1; i < words->len; i++) {
		const char *name = words->pdata[i];
		g_autoptr(Error) err = is_host ? host_name_check(name) : stream_id_check(name);

		if (err)
			return error_new(ERROR_USAGE, "'%s': %s", name, err->message);
	}
	for (unsigned i = 1; i < words->len; i++)
		TRY(delete_one(connection, is_host, words->pdata[i]));
	return NULL;
}
