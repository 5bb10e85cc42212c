#include "shared/perf/tracing_data.h"

#include <inttypes.h>

#include "shared/cursor.h"

#define TRACING_MAGIC "\x17\x08\x44tracing"
#define ID_LINE "\nID: "
#define NAME_LINE "name: "

enum {
	FORMAT_MAX_SIZE = 64 << 10,
	SYSTEM_NAME_MAX = 255,
	TRACE_PAGE_SIZE = 4096
};

static void offer_format(EventTable *events, const struct tracepoint *tracepoint)
{
	const char *id_line = strstr(tracepoint->format, ID_LINE);

	if (!id_line || !g_str_has_prefix(tracepoint->format, NAME_LINE))
		return;

	uint64_t id = g_ascii_strtoull(id_line + strlen(ID_LINE), NULL, 10);
	const char *name = tracepoint->format + strlen(NAME_LINE);
	for (unsigned i = 0; i < event_table_count(events); i++) {
		struct event *event = event_table_at(events, i);
		if (event->attr.type != PERF_TYPE_TRACEPOINT || event->attr.config != id ||
		    event->tracepoint.system)
			continue;
		event_set_tracepoint(event, tracepoint);
		if (!event->name) {
			g_autofree char *full = g_strdup_printf("%s:%.*s", tracepoint->system,
								(int)strcspn(name, "\n"), name);
			event_set_name(event, full);
		}
	}
}

static void read_system(struct cursor *input, const char *system, struct tracepoint tracepoint,
			EventTable *events)
{
	g_autofree char *system_copy = g_strndup(system, SYSTEM_NAME_MAX);

	for (uint32_t left = cursor_u32(input); left > 0 && !input->overrun; left--) {
		struct span text = cursor_span(input, cursor_u64(input));
		if (text.size == 0 || text.size > FORMAT_MAX_SIZE)
			continue;

		g_autofree char *format = g_strndup((const char *)text.data, text.size);
		tracepoint.system = system_copy;
		tracepoint.format = format;
		offer_format(events, &tracepoint);
	}
}

struct error *tracing_data_read(struct span data, EventTable *events)
{
	const struct span magic = { (const uint8_t *)TRACING_MAGIC, strlen(TRACING_MAGIC) };
	struct cursor input = cursor_over(data);
	struct tracepoint common = { 0 };

	if (!span_equal(cursor_span(&input, magic.size), magic))
		return error_new(ERROR_INVALID, "the tracing data lacks its magic number");
	cursor_string(&input); /* version */
	common.big_endian = input.swapped = cursor_u8(&input);
	common.long_size = cursor_u8(&input);
	cursor_u32(&input); /* page size */

	/* header_page and header_event describe ftrace's rings, which perf does not use. */
	for (int i = 0; i < 2; i++) {
		cursor_string(&input);
		cursor_span(&input, cursor_u64(&input));
	}
	read_system(&input, "ftrace", common, events);
	for (uint32_t left = cursor_u32(&input); left > 0 && !input.overrun; left--)
		read_system(&input, cursor_string(&input), common, events);
	return cursor_check(&input, "the tracing data");
}

static void put_ordered_u32(GByteArray *out, uint32_t value, bool big_endian)
{
	put_u32(out, big_endian ? __builtin_bswap32(value) : value);
}

static void put_text(GByteArray *out, const char *text, bool big_endian)
{
	uint64_t size = strlen(text);

	put_u64(out, big_endian ? __builtin_bswap64(size) : size);
	put_bytes(out, text, size);
}

static char *format_with_own_id(const struct event *event)
{
	const char *format = event->tracepoint.format;
	const char *id_line = strstr(format, ID_LINE);

	if (!id_line)
		return g_strdup(format);
	return g_strdup_printf("%.*s" ID_LINE "%" PRIu64 "%s", (int)(id_line - format), format,
			       (uint64_t)event->attr.config, strchrnul(id_line + 1, '\n'));
}

/* One event for each tracepoint. */
static GPtrArray *events_with_formats(const EventTable *events)
{
	GPtrArray *found = g_ptr_array_new();
	g_autoptr(GHashTable) seen = g_hash_table_new(g_int64_hash, g_int64_equal);

	for (unsigned i = 0; i < event_table_count(events); i++) {
		struct event *event = event_table_at(events, i);
		if (event->tracepoint.system && g_hash_table_add(seen, &event->attr.config))
			g_ptr_array_add(found, event);
	}
	return found;
}

/* perf takes the size of a long from this description's commit field. */
static char *describe_page(unsigned long_size)
{
	return g_strdup_printf("\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
			       "\tfield: local_t commit;\toffset:8;\tsize:%u;\tsigned:1;\n"
			       "\tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n"
			       "\tfield: char data;\toffset:%u;\tsize:%u;\tsigned:0;\n",
			       long_size, 8 + long_size, TRACE_PAGE_SIZE - 8 - long_size);
}

void tracing_data_write(GByteArray *out, const EventTable *events)
{
	g_autoptr(GPtrArray) found = events_with_formats(events);
	const struct event *first = found->len ? g_ptr_array_index(found, 0) : NULL;
	bool big_endian = first && first->tracepoint.big_endian;
	uint8_t long_size = first && first->tracepoint.long_size == 4 ? 4 : 8;
	g_autofree char *page = describe_page(long_size);

	put_bytes(out, TRACING_MAGIC, strlen(TRACING_MAGIC));
	put_string(out, "0.6");
	put_u8(out, big_endian);
	put_u8(out, long_size);
	put_ordered_u32(out, TRACE_PAGE_SIZE, big_endian);
	put_string(out, "header_page");
	put_text(out, page, big_endian);
	put_string(out, "header_event");
	put_text(out, "", big_endian);
	put_u32(out, 0); /* ftrace's own formats */

	put_ordered_u32(out, found->len, big_endian);
	for (unsigned i = 0; i < found->len; i++) {
		const struct event *event = g_ptr_array_index(found, i);
		g_autofree char *format = format_with_own_id(event);

		put_string(out, event->tracepoint.system);
		put_ordered_u32(out, 1, big_endian);
		put_text(out, format, big_endian);
	}
	put_u32(out, 0); /* kallsyms */
	put_u32(out, 0); /* printk formats */
	put_u64(out, 0); /* saved command lines */
}

bool tracing_data_needed(const EventTable *events)
{
	g_autoptr(GPtrArray) found = events_with_formats(events);

	return found->len > 0;
}
