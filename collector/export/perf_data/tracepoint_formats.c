#include "collector/export/perf_data/tracepoint_formats.h"

struct tracepoint_formats {
	EventTable *table;
	GHashTable *ids; /* by system and text */
	GHashTable *taken;
};

TracepointFormats *tracepoint_formats_new(void)
{
	TracepointFormats *formats = g_new(TracepointFormats, 1);

	formats->table = event_table_new();
	formats->ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	formats->taken = g_hash_table_new(NULL, NULL);
	return formats;
}

void tracepoint_formats_free(TracepointFormats *formats)
{
	if (!formats)
		return;
	event_table_free(formats->table);
	g_hash_table_unref(formats->ids);
	g_hash_table_unref(formats->taken);
	g_free(formats);
}

/* perf opens no file that lacks the format of one of its tracepoints. */
static char *blank_format(const struct event *event)
{
	g_autofree char *name = g_strdup(event->name ?: "unknown");

	g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
	return g_strdup_printf(
		"name: event_%s\nID: 0\nformat:\n"
		"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n"
		"\n\nprint fmt: \"\"\n",
		name);
}

static char *key_without_id(const struct tracepoint *tracepoint)
{
	const char *text = tracepoint->format;
	const char *id_line = strstr(text, "\nID: ") ?: strchr(text, '\0');
	const char *rest = *id_line ? strchrnul(id_line + 1, '\n') : "";

	return g_strdup_printf("%s\n%.*s%s", tracepoint->system, (int)(id_line - text), text, rest);
}

/* There are fewer formats than ids, since they are events of one table. */
static uint16_t take_id(TracepointFormats *formats, uint16_t wanted)
{
	uint16_t id = wanted;

	while (id == 0 || !g_hash_table_add(formats->taken, GUINT_TO_POINTER(id)))
		id++;
	return id;
}

struct error *tracepoint_formats_add(TracepointFormats *formats, const struct event *event,
				     uint16_t *id)
{
	struct tracepoint tracepoint = event->tracepoint;
	g_autofree char *blank = NULL;

	if (!tracepoint.system) {
		blank = blank_format(event);
		tracepoint = (struct tracepoint){ .system = "unknown", .format = blank };
	}

	g_autofree char *key = key_without_id(&tracepoint);
	*id = GPOINTER_TO_UINT(g_hash_table_lookup(formats->ids, key));
	if (*id)
		return NULL;

	struct event *added = NULL;
	TRY(event_table_add(formats->table, &event->attr, event->name, &added));
	added->attr.config = *id = take_id(formats, (uint16_t)event->attr.config);
	event_set_tracepoint(added, &tracepoint);
	g_hash_table_insert(formats->ids, g_steal_pointer(&key), GUINT_TO_POINTER(*id));
	return NULL;
}

const EventTable *tracepoint_formats_table(const TracepointFormats *formats)
{
	return formats->table;
}
