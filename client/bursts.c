/* `perfleet bursts` lists bursts or shows one, and `perfleet cancel` cancels them. */
#include "client/burst_report.h"
#include "client/burst_text.h"
#include "client/commands.h"
#include "client/table.h"
#include "client/text_lines.h"
#include "shared/log.h"

enum {
	TARGET_WIDTH = 40, /* an alert may name hundreds of hosts */
};

static const struct table_column burst_columns[] = {
	{ "Burst" },  { "State" },   { "Start" }, { "Length", true }, { "Ordered by" },
	{ "Target" }, { "Records" }, { "Hosts" }, { "Note" },
};

static const struct table_column host_columns[] = {
	{ "Host" }, { "State" }, { "Started" }, { "Ended" }, { "Records" }, { "Reason" },
};

static char *target_cell(json_t *burst)
{
	g_autofree char *whole = burst_target_text(burst);

	if (g_utf8_strlen(whole, -1) <= TARGET_WIDTH)
		return g_steal_pointer(&whole);
	*g_utf8_offset_to_pointer(whole, TARGET_WIDTH - strlen("...")) = '\0';
	return g_strconcat(whole, "...", NULL);
}

static void add_burst_cells(GPtrArray *cells, json_t *burst, int64_t now_seconds)
{
	g_ptr_array_add(cells, table_text_cell(burst, "id"));
	g_ptr_array_add(cells, table_text_cell(burst, "state"));
	g_ptr_array_add(cells, table_time_cell(burst, "start"));
	g_ptr_array_add(cells, burst_length_text(burst));
	g_ptr_array_add(cells, burst_actor_text(burst, "ordered"));
	g_ptr_array_add(cells, target_cell(burst));
	g_ptr_array_add(cells, burst_groups_text(json_object_get(burst, "groups")));
	g_ptr_array_add(cells, burst_counts_text(burst));
	g_ptr_array_add(cells, table_text_cell(burst, "note"));
}

static bool lacks_hosts(json_t *burst)
{
	return burst_count(burst, ORDER_REFUSED) || burst_count(burst, ORDER_UNREACHABLE);
}

static void add_host_cells(GPtrArray *cells, json_t *host, int64_t now_seconds)
{
	g_ptr_array_add(cells, table_text_cell(host, "host"));
	g_ptr_array_add(cells, table_text_cell(host, "state"));
	g_ptr_array_add(cells, table_time_cell(host, "started"));
	g_ptr_array_add(cells, table_time_cell(host, "ended"));
	g_ptr_array_add(cells, burst_groups_text(json_object_get(host, "groups")));
	g_ptr_array_add(cells, table_text_cell(host, "reason"));
}

static bool gives_reason(json_t *host)
{
	return *text_of(host, "reason");
}

static struct error *list_bursts(const struct flags *flags, Connection *connection,
				 struct output *out)
{
	static const struct table_layout layout = { burst_columns, G_N_ELEMENTS(burst_columns),
						    add_burst_cells, lacks_hosts };
	g_autoptr(GString) uri = flags_make_uri(flags, "bursts", NULL);
	g_autoptr(json_t) answer = NULL;

	TRY(connection_ask(connection, "GET", uri->str, "bursts", &answer));

	json_t *bursts = json_object_get(answer, "bursts");
	if (flags->format == FORMAT_JSON)
		terminal_append_json(out->text, answer);
	else if (flags->format == FORMAT_IDS)
		table_append_column(out->text, bursts, "id");
	else if (json_array_size(bursts))
		table_append(out->text, &layout, bursts, 0, out->colour);
	else
		log_info("no bursts%s", flags->parameters->len ? " in this selection" : " yet");
	return NULL;
}

/* Takes value. */
static void add_field(struct output *out, const char *name, char *value)
{
	output_line(out, NULL, "%-11s%s", name, value);
	g_free(value);
}

static char *act_text(json_t *burst, const char *act, const char *time_key)
{
	g_autofree char *who = burst_actor_text(burst, act);
	g_autofree char *when = table_time_cell(burst, time_key);

	return g_strdup_printf("%s by %s", when, who);
}

static void describe(struct output *out, const Connection *connection, json_t *burst)
{
	static const struct table_layout layout = { host_columns, G_N_ELEMENTS(host_columns),
						    add_host_cells, gives_reason };
	json_t *hosts = json_object_get(burst, "hosts");

	output_line(out, STYLE_BOLD, "Burst %s: %s", text_of(burst, "id"), text_of(burst, "state"));
	add_field(out, "Target", burst_target_text(burst));
	add_field(out, "Records", burst_groups_text(json_object_get(burst, "groups")));
	add_field(out, "Start", table_time_cell(burst, "start"));
	add_field(out, "Length", burst_length_text(burst));
	add_field(out, "Ordered", act_text(burst, "ordered", "ordered_at"));
	if (*text_of(burst, "cancelled_at"))
		add_field(out, "Cancelled", act_text(burst, "cancelled", "cancelled_at"));
	if (*text_of(burst, "note"))
		add_field(out, "Note", table_text_cell(burst, "note"));
	add_field(out, "Hosts", burst_counts_text(burst));
	add_field(out, "Page", burst_link(connection, burst));
	if (json_array_size(hosts))
		table_append(g_string_append_c(out->text, '\n'), &layout, hosts, 0, out->colour);
}

static struct error *check_ids(const GPtrArray *ids)
{
	for (unsigned i = 0; i < ids->len; i++) {
		g_autoptr(Error) err = burst_id_check(ids->pdata[i]);

		if (err)
			return error_new(ERROR_USAGE, "'%s': %s; `perfleet bursts` lists them",
					 (const char *)ids->pdata[i], err->message);
	}
	return NULL;
}

static struct error *show_burst(const struct flags *flags, Connection *connection,
				struct output *out)
{
	g_autofree char *uri = g_strconcat("bursts/", flags->operands->pdata[0], NULL);
	g_autoptr(json_t) burst = NULL;

	TRY(check_ids(flags->operands));
	if (flags->operands->len > 1 || flags->parameters->len || flags->format == FORMAT_IDS)
		return error_new(ERROR_USAGE, "give one id to show a burst, or else only the flags "
					      "that choose what to list");
	TRY(connection_ask(connection, "GET", uri, "counts", &burst));
	if (flags->format == FORMAT_JSON)
		terminal_append_json(out->text, burst);
	else
		describe(out, connection, burst);
	return NULL;
}

struct error *command_bursts(const struct flags *flags, Connection *connection)
{
	g_autoptr(GString) text = g_string_new(NULL);
	struct output out = { text, terminal_uses_colour(flags->colour) };

	TRY(flags->operands->len ? show_burst(flags, connection, &out)
				 : list_bursts(flags, connection, &out));
	return output_print(&out);
}

struct error *command_cancel(const struct flags *flags, Connection *connection)
{
	if (!flags->operands->len)
		return error_new(ERROR_USAGE,
				 "say which burst to cancel; `perfleet bursts` lists their ids");
	TRY(check_ids(flags->operands));
	for (unsigned i = 0; i < flags->operands->len; i++) {
		const char *id = flags->operands->pdata[i];
		g_autofree char *uri = g_strconcat("bursts/", id, NULL);
		g_autoptr(json_t) burst = NULL;

		TRY(connection_ask(connection, "DELETE", uri, "counts", &burst));
		log_info("burst %s %s", id,
			 *text_of(burst, "cancelled_at") ? "is cancelled" : "had ended already");
	}
	return NULL;
}
