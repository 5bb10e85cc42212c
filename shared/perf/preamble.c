#include "shared/perf/preamble.h"

#include "shared/perf/tracing_data.h"

enum {
	ID_INDEX_ENTRIES_MAX = 2047,
	/*
	 * An event with more counters goes on in further ATTR records with the same attr. A full
	 * record always has such a sequel, if only an empty one, and that is how a reader knows.
	 */
	ATTR_IDS_MAX =
		(RECORD_MAX_SIZE - RECORD_HEADER_SIZE - PERF_ATTR_SIZE_VER7) / sizeof(uint64_t),
};

static uint64_t counter_id(const struct event *event, unsigned position)
{
	return g_array_index(event->counters, struct counter, position).id;
}

static void write_attr(GByteArray *out, const struct event *event)
{
	struct perf_event_attr attr = event->attr;
	unsigned count = event->counters->len;

	attr.size = PERF_ATTR_SIZE_VER7;
	for (unsigned first = 0; first <= count; first += ATTR_IDS_MAX) {
		size_t start = record_begin(out, RECORD_ATTR, 0);

		put_bytes(out, &attr, attr.size);
		for (unsigned i = first; i < MIN(count, first + ATTR_IDS_MAX); i++)
			put_u64(out, counter_id(event, i));
		record_end(out, start, NULL);
	}
}

static void write_name(GByteArray *out, const struct event *event)
{
	for (unsigned first = 0; event->name && first < event->counters->len;
	     first += ATTR_IDS_MAX) {
		size_t start = record_begin(out, RECORD_EVENT_UPDATE, 0);

		put_u64(out, EVENT_UPDATE_NAME);
		put_u64(out, counter_id(event, first));
		put_string(out, event->name);
		record_end(out, start, NULL);
	}
}

static void write_tracing_data(GByteArray *out, const EventTable *events)
{
	g_autoptr(GByteArray) data = g_byte_array_new();

	tracing_data_write(data, events);
	put_zeros(data, -(size_t)data->len % sizeof(uint64_t));

	size_t start = record_begin(out, RECORD_TRACING_DATA, 0);
	put_u32(out, data->len);
	record_end(out, start, NULL);
	put_span(out, span_of_array(data));
}

void id_index_write(GByteArray *out, const EventTable *events)
{
	g_autoptr(GArray) all = g_array_new(false, false, sizeof(struct counter));

	for (unsigned i = 0; i < event_table_count(events); i++) {
		const GArray *counters = event_table_at(events, i)->counters;
		g_array_append_vals(all, counters->data, counters->len);
	}
	for (unsigned first = 0; first < all->len; first += ID_INDEX_ENTRIES_MAX) {
		unsigned count = MIN(all->len - first, ID_INDEX_ENTRIES_MAX);
		size_t start = record_begin(out, RECORD_ID_INDEX, 0);

		put_u64(out, count);
		put_bytes(out, &g_array_index(all, struct counter, first),
			  count * sizeof(struct counter));
		record_end(out, start, NULL);
	}
}

void preamble_write(GByteArray *out, const EventTable *events, const struct time_conv *conv)
{
	preamble_write_with_formats(out, events, events, conv);
}

void preamble_write_with_formats(GByteArray *out, const EventTable *events,
				 const EventTable *formats, const struct time_conv *conv)
{
	put_bytes(out, PERF_MAGIC, strlen(PERF_MAGIC));
	put_u64(out, PERF_PIPE_HEADER_SIZE);
	for (unsigned i = 0; i < event_table_count(events); i++)
		write_attr(out, event_table_at(events, i));
	if (tracing_data_needed(formats))
		write_tracing_data(out, formats);
	for (unsigned i = 0; i < event_table_count(events); i++)
		write_name(out, event_table_at(events, i));
	time_conv_write(out, conv);
	id_index_write(out, events);
}

struct error *id_index_parse(const struct record *record, GArray *counters)
{
	struct cursor fields = record_fields(record);
	struct span entries = cursor_array(&fields, cursor_u64(&fields), sizeof(struct counter));

	TRY(cursor_check(&fields, "an ID_INDEX record"));
	g_array_append_vals(counters, entries.data, entries.size / sizeof(struct counter));
	return NULL;
}

static struct event *event_to_continue(const EventTable *events, const struct perf_event_attr *attr)
{
	unsigned count = event_table_count(events);
	struct event *last = count ? event_table_at(events, count - 1) : NULL;

	if (last && last->more_counters &&
	    memcmp((const void *)&last->attr, (const void *)attr, sizeof(*attr)) == 0)
		return last;
	return NULL;
}

static struct error *read_attr(const struct record *record, EventTable *events)
{
	struct cursor fields = record_fields(record);
	struct cursor ahead = fields;

	cursor_u32(&ahead);
	uint32_t size = cursor_u32(&ahead) ?: PERF_ATTR_SIZE_VER0;
	if (size < PERF_ATTR_SIZE_VER0)
		return error_new(ERROR_INVALID, "an attr of %u bytes is too short to be one", size);

	struct perf_event_attr attr = attr_read(cursor_span(&fields, size));
	TRY(cursor_check(&fields, "an ATTR record"));

	struct event *event = event_to_continue(events, &attr);
	if (!event)
		TRY(event_table_add(events, &attr, NULL, &event));
	event->more_counters = cursor_left(&fields) == ATTR_IDS_MAX * sizeof(uint64_t);
	while (cursor_left(&fields) >= sizeof(uint64_t))
		TRY(event_table_add_counter(
			events, event,
			(struct counter){ .id = cursor_u64(&fields), .cpu = -1, .tid = -1 }));
	return NULL;
}

static struct error *read_tracing_data(const struct record *record, EventTable *events)
{
	struct cursor fields = record_fields(record);

	/*
	 * The record is 12 or 16 bytes long, by the age of its writer. The data starts with no 0.
	 */
	cursor_u32(&fields);
	struct cursor padded = fields;
	if (cursor_u32(&padded) == 0)
		fields = padded;
	return tracing_data_read(cursor_rest(&fields), events);
}

static struct error *read_event_update(const struct record *record, EventTable *events)
{
	struct cursor fields = record_fields(record);
	uint64_t kind = cursor_u64(&fields);
	struct event *event = event_table_find(events, cursor_u64(&fields));

	if (kind != EVENT_UPDATE_NAME)
		return NULL;

	const char *name = cursor_string(&fields);
	TRY(cursor_check(&fields, "an EVENT_UPDATE record"));
	if (event)
		event_set_name(event, name);
	return NULL;
}

static struct error *read_id_index(const struct record *record, EventTable *events)
{
	g_autoptr(GArray) counters = g_array_new(false, false, sizeof(struct counter));

	TRY(id_index_parse(record, counters));
	for (unsigned i = 0; i < counters->len; i++) {
		struct counter counter = g_array_index(counters, struct counter, i);
		struct event *event = event_table_find(events, counter.id);
		if (event)
			TRY(event_table_add_counter(events, event, counter));
	}
	return NULL;
}

struct error *preamble_read(const struct record *record, EventTable *events, struct time_conv *conv)
{
	switch (record->type) {
	case RECORD_ATTR:
		return read_attr(record, events);
	case RECORD_TRACING_DATA:
		return read_tracing_data(record, events);
	case RECORD_EVENT_UPDATE:
		return read_event_update(record, events);
	case RECORD_ID_INDEX:
		return read_id_index(record, events);
	case RECORD_TIME_CONV:
		return time_conv_parse(record, false, conv);
	default:
		return NULL;
	}
}
