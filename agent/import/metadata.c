#include "agent/import/metadata.h"

#include "shared/perf/preamble.h"
#include "shared/perf/tracing_data.h"

enum {
	RECORD_SIMPLEPERF_EVENT_ID = 32774,
	RECORD_SIMPLEPERF_TRACING_DATA = 32777,
	EVENT_TYPE_NAME_SIZE = 64,
	CLOCK_DATA_VERSION = 1,
};

void metadata_init(struct metadata *metadata)
{
	*metadata = (struct metadata){ .events = event_table_new(), .build_ids = build_ids_new() };
}

void metadata_clear(struct metadata *metadata)
{
	event_table_free(metadata->events);
	build_ids_free(metadata->build_ids);
	g_free(metadata->hostname);
	g_free(metadata->kernel_release);
	g_free(metadata->perf_version);
	g_free(metadata->arch);
	error_free(metadata->damage);
}

/* Text that is padded with NULs, or fills its field. NULL if it is empty. */
static char *padded_text(struct span field)
{
	if (!field.data || field.data[0] == '\0')
		return NULL;
	return g_strndup((const char *)field.data, MIN(field.size, EVENT_NAME_MAX - 1));
}

static char *read_string(struct cursor *content)
{
	return padded_text(cursor_span(content, cursor_u32(content)));
}

/* perf leaves a section empty where it had nothing to say. */
static void replace_string(char **string, struct cursor *content)
{
	if (cursor_left(content) == 0)
		return;
	g_free(*string);
	*string = read_string(content);
}

static void read_event_names(struct metadata *metadata, struct cursor *content)
{
	uint32_t count = cursor_u32(content);
	uint32_t attr_size = cursor_u32(content);
	for (uint32_t i = 0; i < count && !content->overrun; i++) {
		cursor_span(content, attr_size);
		uint32_t id_count = cursor_u32(content);
		g_autofree char *name = read_string(content);
		struct cursor ids = cursor_over(cursor_array(content, id_count, sizeof(uint64_t)));
		ids.swapped = content->swapped;

		uint64_t id = cursor_u64(&ids);
		struct event *event = id ? event_table_find(metadata->events, id) : NULL;
		if (!event && i < event_table_count(metadata->events))
			event = event_table_at(metadata->events, i);
		if (event && name)
			event_set_name(event, name);
	}
}

static void read_clock_data(struct metadata *metadata, struct cursor *content)
{
	if (cursor_u32(content) != CLOCK_DATA_VERSION)
		return;
	cursor_u32(content); /* the clock's id */
	metadata->clock_wall_ns = cursor_u64(content);
	metadata->clock_perf_ns = cursor_u64(content);
	metadata->has_clock_data = !content->overrun && metadata->clock_wall_ns <= INT64_MAX;
}

/* One line of NAME,TYPE,CONFIG for each attr. */
static void read_simpleperf_event_names(struct metadata *metadata, const char *text)
{
	unsigned count = event_table_count(metadata->events);
	g_auto(GStrv) lines = g_strsplit(text, "\n", (int)count + 1);
	for (unsigned i = 0; i < count && lines[i]; i++) {
		for (int field = 0; field < 2; field++) {
			char *comma = strrchr(lines[i], ',');
			if (comma)
				*comma = '\0';
		}
		if (lines[i][0])
			event_set_name(event_table_at(metadata->events, i), lines[i]);
	}
}

/* Its "timestamp" is the second at which the file was written, and anchors no sample. */
static void read_simpleperf_meta_info(struct metadata *metadata, struct cursor *content)
{
	while (cursor_left(content) && content->input.data[content->offset] != '\0') {
		const char *key = cursor_string(content);
		const char *value = cursor_string(content);
		if (strcmp(key, "event_type_info") == 0)
			read_simpleperf_event_names(metadata, value);
		else if (strcmp(key, "trace_offcpu") == 0)
			metadata->traces_offcpu = strcmp(value, "true") == 0;
	}
}

bool metadata_wants_feature(uint64_t feature)
{
	return (feature >= FEATURE_TRACING_DATA && feature <= FEATURE_ARCH) ||
	       feature == FEATURE_EVENT_DESC || feature == FEATURE_STAT ||
	       feature == FEATURE_DIR_FORMAT || feature == FEATURE_CLOCK_DATA ||
	       feature == FEATURE_SIMPLEPERF_META_INFO;
}

static struct error *read_feature(struct metadata *metadata, uint64_t feature, struct span bytes)
{
	struct cursor content = { .input = bytes, .swapped = metadata->big_endian };
	switch (feature) {
	case FEATURE_TRACING_DATA:
		return bytes.size ? tracing_data_read(bytes, metadata->events) : NULL;
	case FEATURE_BUILD_ID:
		return build_ids_read(metadata->build_ids, &content);
	case FEATURE_HOSTNAME:
		replace_string(&metadata->hostname, &content);
		break;
	case FEATURE_OSRELEASE:
		replace_string(&metadata->kernel_release, &content);
		break;
	case FEATURE_VERSION:
		replace_string(&metadata->perf_version, &content);
		break;
	case FEATURE_ARCH:
		replace_string(&metadata->arch, &content);
		break;
	case FEATURE_EVENT_DESC:
		read_event_names(metadata, &content);
		break;
	case FEATURE_STAT:
		metadata->counts_only = true;
		break;
	case FEATURE_DIR_FORMAT:
		metadata->has_thread_files = cursor_u64(&content) > 0;
		break;
	case FEATURE_CLOCK_DATA:
		read_clock_data(metadata, &content);
		break;
	case FEATURE_SIMPLEPERF_META_INFO:
		read_simpleperf_meta_info(metadata, &content);
		break;
	default:
		break;
	}
	return cursor_check(&content, "a header feature");
}

/* The samples are worth having without their names, so this damage is no failure. */
static void keep_first_damage(struct metadata *metadata, struct error *err)
{
	if (metadata->damage)
		error_free(err);
	else
		metadata->damage = err;
}

void metadata_read_feature(struct metadata *metadata, uint64_t feature, struct span content)
{
	keep_first_damage(metadata, read_feature(metadata, feature, content));
}

void metadata_read_event_type(struct metadata *metadata, struct cursor *entry)
{
	uint64_t config = cursor_u64(entry);
	g_autofree char *name =
		padded_text(cursor_span(entry, MIN(cursor_left(entry), EVENT_TYPE_NAME_SIZE)));
	for (unsigned i = 0; name && i < event_table_count(metadata->events); i++) {
		struct event *event = event_table_at(metadata->events, i);
		if (!event->name && event->attr.type == PERF_TYPE_TRACEPOINT &&
		    event->attr.config == config)
			event_set_name(event, name);
	}
}

/* Counters that simpleperf opened after it wrote the header, as when a CPU came online. */
static struct error *read_simpleperf_ids(struct metadata *metadata, struct cursor *fields)
{
	uint64_t count = cursor_u64(fields);
	for (uint64_t i = 0; i < count; i++) {
		uint64_t index = cursor_u64(fields);
		uint64_t id = cursor_u64(fields);
		TRY(cursor_check(fields, "simpleperf's event ids"));
		if (index >= event_table_count(metadata->events))
			return error_new(ERROR_INVALID,
					 "an id belongs to an event that is not there");
		struct event *event = event_table_at(metadata->events, index);
		struct counter counter = { id, event->counters->len, .cpu = -1, .tid = -1 };
		TRY(event_table_add_counter(metadata->events, event, counter));
	}
	return NULL;
}

struct error *metadata_read_record(struct metadata *metadata, const struct record *record)
{
	if (record->type < RECORD_FIRST_TOOL_TYPE)
		return NULL;
	struct cursor fields = record_fields(record);
	switch (record->type) {
	case RECORD_FEATURE: {
		uint64_t feature = cursor_u64(&fields);
		metadata_read_feature(metadata, feature, cursor_rest(&fields));
		return NULL;
	}
	case RECORD_BUILD_ID:
		fields.offset = 0;
		return build_ids_read(metadata->build_ids, &fields);
	case RECORD_EVENT_TYPE:
		metadata_read_event_type(metadata, &fields);
		return NULL;
	case RECORD_STAT_CONFIG:
		metadata->counts_only = true;
		return NULL;
	case RECORD_SIMPLEPERF_EVENT_ID:
		return read_simpleperf_ids(metadata, &fields);
	case RECORD_SIMPLEPERF_TRACING_DATA:
		metadata_read_feature(metadata, FEATURE_TRACING_DATA,
				      cursor_span(&fields, cursor_u32(&fields)));
		return NULL;
	case RECORD_TRACING_DATA:
		keep_first_damage(metadata,
				  preamble_read(record, metadata->events, &metadata->time_conv));
		return NULL;
	default:
		return preamble_read(record, metadata->events, &metadata->time_conv);
	}
}

bool record_is_structural(uint32_t type)
{
	switch (type) {
	case RECORD_ATTR:
	case RECORD_EVENT_TYPE:
	case RECORD_TRACING_DATA:
	case RECORD_BUILD_ID:
	case RECORD_FINISHED_ROUND:
	case RECORD_ID_INDEX:
	case RECORD_THREAD_MAP:
	case RECORD_CPU_MAP:
	case RECORD_EVENT_UPDATE:
	case RECORD_TIME_CONV:
	case RECORD_FEATURE:
	case RECORD_COMPRESSED:
	case RECORD_FINISHED_INIT:
	case RECORD_COMPRESSED2:
		return true;
	default:
		return false;
	}
}
