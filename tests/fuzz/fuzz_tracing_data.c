/* Formats that were read can be written and read again. */
#include "shared/perf/tracing_data.h"

static EventTable *make_tracepoints(void)
{
	EventTable *events = event_table_new();
	for (unsigned config = 0; config < 4; config++) {
		struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT, .config = config };
		struct event *event;
		g_assert_null(event_table_add(events, &attr, NULL, &event));
	}
	return events;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(EventTable) events = make_tracepoints();
	g_autoptr(EventTable) again = make_tracepoints();
	g_autoptr(GByteArray) written = g_byte_array_new();

	error_free(tracing_data_read((struct span){ data, size }, events));
	tracing_data_write(written, events);
	g_assert_null(tracing_data_read(span_of_array(written), again));
	for (unsigned i = 0; i < event_table_count(events); i++)
		g_assert_cmpstr(event_table_at(events, i)->name, ==,
				event_table_at(again, i)->name);
	return 0;
}
