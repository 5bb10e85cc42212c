#include "collector/export/perf_data/header.h"

#include <time.h>

#include "shared/perf/preamble.h"
#include "shared/perf/tracing_data.h"

enum {
	FILE_HEADER_SIZE = 104,
	ATTR_SIZE = PERF_ATTR_SIZE_VER7,
	SECTION_SIZE = 2 * sizeof(uint64_t),
	STRING_ALIGNMENT = 64,
};

/* The bits of the header's feature map. */
enum feature {
	FEATURE_TRACING_DATA = 1,
	FEATURE_HOSTNAME = 3,
	FEATURE_OSRELEASE = 4,
	FEATURE_ARCH = 6,
	FEATURE_NRCPUS = 7,
	FEATURE_EVENT_DESC = 12,
	FEATURE_SAMPLE_TIME = 21,
	FEATURE_CLOCK_DATA = 29,
	FEATURE_END,
};

static void put_attr(GByteArray *out, const struct event *event)
{
	struct perf_event_attr attr = event->attr;

	attr.size = ATTR_SIZE;
	put_bytes(out, &attr, ATTR_SIZE);
}

static void put_ids(GByteArray *out, const struct event *event, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		put_u64(out, g_array_index(event->counters, struct counter, i).id);
}

/* Appends nothing for NULL. */
static void put_padded_string(GByteArray *out, const char *text)
{
	if (!text)
		return;

	size_t length = strlen(text);
	size_t size = (length / STRING_ALIGNMENT + 1) * STRING_ALIGNMENT;
	put_u32(out, size);
	put_bytes(out, text, length);
	put_zeros(out, size - length);
}

static void put_event_descriptions(GByteArray *out, const EventTable *events, unsigned ids_max)
{
	put_u32(out, event_table_count(events));
	put_u32(out, ATTR_SIZE);
	for (unsigned i = 0; i < event_table_count(events); i++) {
		const struct event *event = event_table_at(events, i);
		unsigned count = MIN(event->counters->len, ids_max);

		put_attr(out, event);
		put_u32(out, count);
		put_padded_string(out, event->name);
		put_ids(out, event, count);
	}
}

/* Sample times are the time of day already, so any instant serves as the reference. */
static void put_clock_data(GByteArray *out, const Prescan *prescan)
{
	bool has_chunk = prescan->stream_count && prescan->streams[0].chunk_count;
	uint64_t reference = has_chunk ? MAX(prescan_chunk_at(prescan, 0)->start_ns, 1) : 1;

	put_u32(out, 1); /* version */
	put_u32(out, CLOCK_REALTIME);
	put_u64(out, reference);
	put_u64(out, reference);
}

/* Appends nothing for a feature that the download lacks. A pipe has no summary. */
static void put_feature(GByteArray *out, enum feature feature, const Prescan *prescan,
			const struct sample_summary *summary)
{
	const EventTable *formats = merged_events_formats(prescan->events);

	if (feature == FEATURE_TRACING_DATA && summary && tracing_data_needed(formats)) {
		tracing_data_write(out, formats);
	} else if (feature == FEATURE_HOSTNAME) {
		put_padded_string(out, prescan->host);
	} else if (feature == FEATURE_OSRELEASE) {
		put_padded_string(out, prescan->kernel_release);
	} else if (feature == FEATURE_ARCH) {
		put_padded_string(out, prescan->arch);
	} else if (feature == FEATURE_NRCPUS && summary && summary->cpus) {
		put_u32(out, summary->cpus); /* available */
		put_u32(out, summary->cpus); /* online */
	} else if (feature == FEATURE_EVENT_DESC) {
		put_event_descriptions(out, merged_events_table(prescan->events),
				       summary ? UINT_MAX : 1);
	} else if (feature == FEATURE_SAMPLE_TIME && summary && summary->first_sample_ns) {
		put_u64(out, summary->first_sample_ns);
		put_u64(out, summary->last_sample_ns);
	} else if (feature == FEATURE_CLOCK_DATA) {
		put_clock_data(out, prescan);
	}
}

/* Appends the table of sections, which starts at offset, and their contents. Returns the map. */
static uint64_t put_feature_sections(GByteArray *out, uint64_t offset, const Prescan *prescan,
				     const struct sample_summary *summary)
{
	g_autoptr(GByteArray) contents = g_byte_array_new();
	size_t starts[FEATURE_END + 1] = { 0 };
	uint64_t present = 0;

	for (unsigned feature = 0; feature < FEATURE_END; feature++) {
		put_feature(contents, feature, prescan, summary);
		starts[feature + 1] = contents->len;
		present |= (uint64_t)(contents->len > starts[feature]) << feature;
	}
	offset += (uint64_t)__builtin_popcountll(present) * SECTION_SIZE;
	for (unsigned feature = 0; feature < FEATURE_END; feature++) {
		if (present >> feature & 1) {
			put_u64(out, offset + starts[feature]);
			put_u64(out, starts[feature + 1] - starts[feature]);
		}
	}
	put_span(out, span_of_array(contents));
	return present;
}

/* Appends the attrs, which start right after the header, and then their ids. */
static void put_attrs(GByteArray *out, const EventTable *events)
{
	unsigned count = event_table_count(events);
	uint64_t ids_offset = FILE_HEADER_SIZE + (uint64_t)count * (ATTR_SIZE + SECTION_SIZE);

	for (unsigned i = 0; i < count; i++) {
		const struct event *event = event_table_at(events, i);
		uint64_t ids_size = event->counters->len * sizeof(uint64_t);

		put_attr(out, event);
		put_u64(out, ids_offset);
		put_u64(out, ids_size);
		ids_offset += ids_size;
	}
	for (unsigned i = 0; i < count; i++)
		put_ids(out, event_table_at(events, i), event_table_at(events, i)->counters->len);
}

static void put_opening_records(GByteArray *out, const Prescan *prescan)
{
	kernel_space_write(prescan->kernels, out);
	record_end(out, record_begin(out, RECORD_FINISHED_INIT, 0), NULL);
}

/* No counter of any host converts to fleet time, and TIME_CONV says so. */
static const struct time_conv no_conversion;

void header_write_file(const Prescan *prescan, uint64_t records_size,
		       const struct sample_summary *summary, GByteArray *before, GByteArray *after)
{
	const EventTable *events = merged_events_table(prescan->events);
	g_autoptr(GByteArray) attrs = g_byte_array_new();
	g_autoptr(GByteArray) opening = g_byte_array_new();

	put_attrs(attrs, events);
	time_conv_write(opening, &no_conversion);
	id_index_write(opening, events);
	put_opening_records(opening, prescan);

	uint64_t data_offset = FILE_HEADER_SIZE + attrs->len;
	uint64_t data_size = opening->len + records_size;
	put_bytes(before, PERF_MAGIC, strlen(PERF_MAGIC));
	put_u64(before, FILE_HEADER_SIZE);
	put_u64(before, ATTR_SIZE + SECTION_SIZE);
	put_u64(before, FILE_HEADER_SIZE);
	put_u64(before, (uint64_t)event_table_count(events) * (ATTR_SIZE + SECTION_SIZE));
	put_u64(before, data_offset);
	put_u64(before, data_size);
	put_zeros(before, SECTION_SIZE); /* event types, long unused */
	put_u64(before, put_feature_sections(after, data_offset + data_size, prescan, summary));
	put_zeros(before, 3 * sizeof(uint64_t)); /* the rest of the feature map */
	put_span(before, span_of_array(attrs));
	put_span(before, span_of_array(opening));
}

void header_write_pipe(const Prescan *prescan, GByteArray *before)
{
	g_autoptr(GByteArray) content = g_byte_array_new();

	preamble_write_with_formats(before, merged_events_table(prescan->events),
				    merged_events_formats(prescan->events), &no_conversion);
	for (unsigned feature = 0; feature < FEATURE_END; feature++) {
		put_feature(g_byte_array_set_size(content, 0), feature, prescan, NULL);
		/* Only the descriptions can outgrow a record, and they repeat the preamble. */
		if (content->len == 0 ||
		    content->len > RECORD_MAX_SIZE - RECORD_HEADER_SIZE - sizeof(uint64_t))
			continue;

		size_t start = record_begin(before, RECORD_FEATURE, 0);
		put_u64(before, feature);
		put_span(before, span_of_array(content));
		record_end(before, start, NULL);
	}
	put_opening_records(before, prescan);
}
