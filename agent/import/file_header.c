#include "agent/import/file_header.h"

#include <inttypes.h>

#include "agent/import/byte_order.h"
#include "shared/files.h"

enum {
	FILE_HEADER_SIZE = 104,
	FILE_HEADER_SIZE_WITHOUT_FEATURES = 72,
	SECTION_SIZE = 16,
	SECTION_MAX_SIZE = 32 << 20,
	FEATURE_WORDS = FEATURE_COUNT / 64,
};

struct section {
	uint64_t offset, size;
};

struct header {
	const struct input_file *file;
	bool big_endian;
	uint64_t size, attr_stride;
	struct section attrs, data, event_types;
	uint64_t features[FEATURE_WORDS];
};

static struct section section_parse(struct cursor *cursor)
{
	struct section section = { .offset = cursor_u64(cursor) };
	section.size = cursor_u64(cursor);
	return section;
}

static bool section_is_inside(const struct header *header, struct section section)
{
	return section.size == 0 || (section.offset <= header->file->size &&
				     section.size <= header->file->size - section.offset);
}

/* Reads the section into storage, and points content at it. */
static struct error *section_load(const struct header *header, struct section section,
				  const char *what, GByteArray *storage, struct cursor *content)
{
	if (!section_is_inside(header, section))
		return error_new(ERROR_INVALID, "not a whole perf.data: it ends before %s", what);
	if (section.size > SECTION_MAX_SIZE)
		return error_new(ERROR_LIMIT, "more than the limit of %d MiB for %s",
				 SECTION_MAX_SIZE >> 20, what);
	g_byte_array_set_size(storage, section.size);
	*content = (struct cursor){ span_of_array(storage), .swapped = header->big_endian };
	return fd_read_at(header->file->fd, section.offset, storage->data, section.size,
			  header->file->name);
}

static bool header_has_feature(const struct header *header, unsigned feature)
{
	return header->features[feature / 64] >> (feature % 64) & 1;
}

/*
 * The bitmap is made of the writer's longs, whose size nothing states. But perf always stores the
 * host's name, so that bit shows whether a big-endian writer's had 32 bits.
 */
static void header_parse_features(struct header *header, struct cursor *fields)
{
	for (unsigned i = 0; i < FEATURE_WORDS; i++)
		header->features[i] = cursor_u64(fields);
	if (!header->big_endian || header_has_feature(header, FEATURE_HOSTNAME) ||
	    !header_has_feature(header, 32 + FEATURE_HOSTNAME))
		return;
	for (unsigned i = 0; i < FEATURE_WORDS; i++)
		header->features[i] = header->features[i] << 32 | header->features[i] >> 32;
}

static struct error *header_parse(struct header *header)
{
	g_autoptr(GByteArray) storage = g_byte_array_new();
	struct section start = { 0, MIN(header->file->size, FILE_HEADER_SIZE) };
	struct cursor fields = { 0 };
	TRY(section_load(header, start, "its header", storage, &fields));

	struct span swapped_magic = { (const uint8_t *)PERF_MAGIC_SWAPPED, strlen(PERF_MAGIC) };
	header->big_endian = span_equal(cursor_span(&fields, swapped_magic.size), swapped_magic);
	fields.swapped = header->big_endian;
	header->size = cursor_u64(&fields);
	if (header->size >= FILE_HEADER_SIZE_WITHOUT_FEATURES) {
		header->attr_stride = cursor_u64(&fields);
		header->attrs = section_parse(&fields);
		header->data = section_parse(&fields);
		header->event_types = section_parse(&fields);
	}
	if (header->size >= FILE_HEADER_SIZE)
		header_parse_features(header, &fields);

	if (fields.overrun)
		return error_new(ERROR_INVALID, "not a whole perf.data: it ends inside its header");
	if (header->size != PERF_PIPE_HEADER_SIZE &&
	    header->size < FILE_HEADER_SIZE_WITHOUT_FEATURES)
		return error_new(ERROR_INVALID,
				 "not a perf.data: no perf writes a header of %" PRIu64 " bytes",
				 header->size);
	return NULL;
}

static struct error *header_read_ids(const struct header *header, struct section section,
				     EventTable *events, struct event *event)
{
	g_autoptr(GByteArray) storage = g_byte_array_new();
	struct cursor ids = { 0 };
	TRY(section_load(header, section, "the ids of an event", storage, &ids));
	for (uint64_t i = 0; i < section.size / sizeof(uint64_t); i++) {
		struct counter counter = { cursor_u64(&ids), .idx = i, .cpu = -1, .tid = -1 };
		TRY(event_table_add_counter(events, event, counter));
	}
	return NULL;
}

/* An entry is an attr and the section of its ids. The attr's own size field may be wrong. */
static struct error *header_read_attrs(const struct header *header, EventTable *events)
{
	if (header->attr_stride < PERF_ATTR_SIZE_VER0 + SECTION_SIZE ||
	    header->attrs.size < header->attr_stride)
		return error_new(ERROR_INVALID, "not a valid perf.data: its header lists no event");

	g_autoptr(GByteArray) storage = g_byte_array_new();
	struct cursor entries = { 0 };
	TRY(section_load(header, header->attrs, "its list of events", storage, &entries));
	size_t attr_size = header->attr_stride - SECTION_SIZE;
	uint64_t id_bytes = 0;
	while (cursor_left(&entries) >= header->attr_stride) {
		if (header->big_endian)
			byte_order_swap_attr(storage->data + entries.offset, attr_size);
		struct perf_event_attr attr = attr_read(cursor_span(&entries, attr_size));
		struct section ids = section_parse(&entries);
		id_bytes += MIN(ids.size, header->file->size);
		if (id_bytes > COUNTERS_MAX * sizeof(uint64_t))
			return error_new(ERROR_LIMIT, "more than %d counters", COUNTERS_MAX);

		struct event *event = NULL;
		TRY(event_table_add(events, &attr, NULL, &event));
		TRY(header_read_ids(header, ids, events, event));
	}
	return NULL;
}

static struct error *header_read_event_types(const struct header *header, struct metadata *metadata)
{
	/* Newer perf leaves this field unused, and not always zero. */
	if (!section_is_inside(header, header->event_types) ||
	    header->event_types.size > (uint64_t)EVENTS_MAX * EVENT_NAME_MAX)
		return NULL;
	g_autoptr(GByteArray) storage = g_byte_array_new();
	struct cursor entries = { 0 };
	TRY(section_load(header, header->event_types, "its event types", storage, &entries));
	while (cursor_left(&entries))
		metadata_read_event_type(metadata, &entries);
	return NULL;
}

static struct error *header_read_feature(const struct header *header, unsigned feature,
					 struct section section, struct metadata *metadata)
{
	g_autoptr(GByteArray) storage = g_byte_array_new();
	struct cursor content = { 0 };
	TRY(section_load(header, section, "a header feature", storage, &content));
	metadata_read_feature(metadata, feature, content.input);
	return NULL;
}

/* After the records stands a table with one section for each feature that the header lists. */
static struct error *header_read_features(const struct header *header, struct file_layout *layout,
					  struct metadata *metadata)
{
	struct section table = { .offset = layout->records.end };
	for (unsigned feature = 0; feature < FEATURE_COUNT; feature++)
		table.size += header_has_feature(header, feature) ? SECTION_SIZE : 0;
	if (!section_is_inside(header, table)) {
		layout->truncated = true;
		return NULL;
	}

	g_autoptr(GByteArray) storage = g_byte_array_new();
	struct cursor sections = { 0 };
	TRY(section_load(header, table, "its table of features", storage, &sections));
	for (unsigned feature = 0; feature < FEATURE_COUNT; feature++) {
		if (!header_has_feature(header, feature))
			continue;
		struct section section = section_parse(&sections);
		if (!section_is_inside(header, section))
			layout->truncated = true;
		else if (metadata_wants_feature(feature))
			TRY(header_read_feature(header, feature, section, metadata));
	}
	return NULL;
}

static struct error *header_locate_records(const struct header *header, struct file_layout *layout)
{
	uint64_t file_size = header->file->size;
	if (header->data.offset < header->size)
		return error_new(ERROR_INVALID,
				 "not a valid perf.data: its header says nothing of its records");
	if (header->data.offset > file_size)
		return error_new(ERROR_INVALID,
				 "not a whole perf.data: it ends before its records");

	uint64_t present = file_size - header->data.offset;
	layout->unfinished = header->data.size == 0;
	layout->truncated = header->data.size > present;
	layout->missing_bytes = layout->truncated ? header->data.size - present : 0;
	layout->records.start = header->data.offset;
	layout->records.open_ended = layout->unfinished || layout->truncated;
	if (!layout->records.open_ended)
		layout->records.end = header->data.offset + header->data.size;
	return NULL;
}

struct error *file_header_read(const struct input_file *file, struct file_layout *layout,
			       struct metadata *metadata)
{
	struct header header = { .file = file };
	TRY(header_parse(&header));
	metadata->big_endian = header.big_endian;
	*layout = (struct file_layout){
		.pipe_mode = header.size == PERF_PIPE_HEADER_SIZE,
		.records = { file, header.size, file->size, header.big_endian, .open_ended = true },
	};
	if (layout->pipe_mode)
		return NULL;

	TRY(header_read_attrs(&header, metadata->events));
	TRY(header_locate_records(&header, layout));
	metadata->has_thread_files = header_has_feature(&header, FEATURE_DIR_FORMAT);
	if (!layout->records.open_ended)
		TRY(header_read_features(&header, layout, metadata));
	return header_read_event_types(&header, metadata);
}
