#include "shared/perf/record.h"

#include <inttypes.h>
#include <stdio.h>

#define TRAILER_FIELDS                                                                             \
	(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |             \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

/* The first bit of each set that perf 6.1 does not know. */
#define KNOWN_SAMPLE_FIELDS ((1ULL << 25) - 1)
#define KNOWN_BRANCH_BITS ((1ULL << 19) - 1)
#define KNOWN_READ_BITS ((1ULL << 5) - 1)
#define KNOWN_ATTR_FLAGS (ATTR_FLAG_DEFER_CALLCHAIN - 1)

enum {
	TRACING_DATA_RECORD_SIZE = 16
};

static const char *const kernel_names[] = {
	NULL,
	"MMAP",
	"LOST",
	"COMM",
	"EXIT",
	"THROTTLE",
	"UNTHROTTLE",
	"FORK",
	"READ",
	"SAMPLE",
	"MMAP2",
	"AUX",
	"ITRACE_START",
	"LOST_SAMPLES",
	"SWITCH",
	"SWITCH_CPU_WIDE",
	"NAMESPACES",
	"KSYMBOL",
	"BPF_EVENT",
	"CGROUP",
	"TEXT_POKE",
	"AUX_OUTPUT_HW_ID",
	"CALLCHAIN_DEFERRED",
};

static const char *const tool_names[] = {
	"ATTR",      "EVENT_TYPE",    "TRACING_DATA", "BUILD_ID",       "FINISHED_ROUND",
	"ID_INDEX",  "AUXTRACE_INFO", "AUXTRACE",     "AUXTRACE_ERROR", "THREAD_MAP",
	"CPU_MAP",   "STAT_CONFIG",   "STAT",         "STAT_ROUND",     "EVENT_UPDATE",
	"TIME_CONV", "FEATURE",       "COMPRESSED",   "FINISHED_INIT",  "COMPRESSED2",
};

static const char *const simpleperf_names[] = {
	"SIMPLEPERF_KERNEL_SYMBOL", "SIMPLEPERF_DSO",
	"SIMPLEPERF_SYMBOL",        "SIMPLEPERF_SPLIT",
	"SIMPLEPERF_SPLIT_END",     "SIMPLEPERF_EVENT_ID",
	"SIMPLEPERF_CALLCHAIN",     "SIMPLEPERF_UNWINDING_RESULT",
	"SIMPLEPERF_TRACING_DATA",  "SIMPLEPERF_DEBUG",
};

const char *record_type_name(uint32_t type, char buffer[RECORD_NAME_SIZE])
{
	if (type > 0 && type < G_N_ELEMENTS(kernel_names))
		return kernel_names[type];
	if (type - RECORD_FIRST_TOOL_TYPE < G_N_ELEMENTS(tool_names))
		return tool_names[type - RECORD_FIRST_TOOL_TYPE];
	if (type - RECORD_FIRST_SIMPLEPERF_TYPE < G_N_ELEMENTS(simpleperf_names))
		return simpleperf_names[type - RECORD_FIRST_SIMPLEPERF_TYPE];
	(void)snprintf(buffer, RECORD_NAME_SIZE, "UNKNOWN_%" PRIu32, type);
	return buffer;
}

struct error *record_full_size(struct span prefix, uint64_t *size)
{
	struct cursor fields = cursor_over(prefix);
	uint32_t type = cursor_u32(&fields);
	uint64_t misc = cursor_u16(&fields);
	uint64_t own = cursor_u16(&fields);
	uint64_t payload = 0;

	if (G_UNLIKELY(type >= RECORD_FIRST_TOOL_TYPE)) {
		if (type - RECORD_FIRST_SIMPLEPERF_TYPE < G_N_ELEMENTS(simpleperf_names))
			own |= misc << 16;
		else if (type == RECORD_AUXTRACE)
			payload = cursor_u64(&fields);
		else if (type == RECORD_TRACING_DATA && own <= TRACING_DATA_RECORD_SIZE)
			payload = cursor_u32(&fields);
	}
	TRY(cursor_check(&fields, "a record's header"));
	if (G_UNLIKELY(own < fields.offset || __builtin_add_overflow(own, payload, size)))
		return error_new(ERROR_INVALID,
				 "a record of type %" PRIu32 " has the impossible size %" PRIu64,
				 type, own);
	return NULL;
}

struct error *record_next_unusual(struct cursor *records, struct record *record)
{
	struct cursor ahead = *records;
	struct span rest = cursor_rest(&ahead);
	uint64_t size = 0;
	struct error *err = record_full_size(rest, &size);

	if (G_UNLIKELY(err))
		return error_wrap(err, "at byte %zu", records->offset);
	record->bytes = cursor_span(records, size);

	struct cursor header = cursor_over(record->bytes);
	record->type = cursor_u32(&header);
	record->misc = cursor_u16(&header);
	return cursor_check(records, "the last record");
}

static size_t fields_size(uint64_t fields)
{
	return sizeof(uint64_t) * (size_t)__builtin_popcountll(fields);
}

size_t record_trailer_size(const struct event *event)
{
	return event->attr.sample_id_all ? fields_size(event->attr.sample_type & TRAILER_FIELDS)
					 : 0;
}

/* Events that share a stream keep their ids in one place, so the first event tells where. */
static bool id_offset(const struct event *first, const struct record *record, size_t *offset)
{
	uint64_t fields = first->attr.sample_type;

	if (!(fields & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID)))
		return false;
	if (record->type == PERF_RECORD_SAMPLE) {
		*offset = RECORD_HEADER_SIZE;
		if (!(fields & PERF_SAMPLE_IDENTIFIER))
			*offset += fields_size(fields & (PERF_SAMPLE_IP | PERF_SAMPLE_TID |
							 PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR));
		return true;
	}

	size_t from_end = sizeof(uint64_t);
	if (!(fields & PERF_SAMPLE_IDENTIFIER))
		from_end += fields_size(fields & (PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU));
	*offset = record->bytes.size - MIN(from_end, record->bytes.size - RECORD_HEADER_SIZE);
	return first->attr.sample_id_all;
}

struct error *record_event(const EventTable *events, const struct record *record,
			   const struct event **event)
{
	unsigned count = event_table_count(events);
	size_t offset = 0;

	if (G_UNLIKELY(count == 0))
		return error_new(ERROR_INVALID, "a record comes before any event is described");
	*event = event_table_at(events, 0);
	if (count == 1 || (*event)->counters->len == 0 || !id_offset(*event, record, &offset))
		return NULL;

	struct cursor fields = cursor_over(record->bytes);
	cursor_span(&fields, offset);
	uint64_t id = cursor_u64(&fields);
	TRY(cursor_check(&fields, "a record"));

	const struct event *found = event_table_find(events, id);
	if (G_UNLIKELY(!found))
		return error_new(ERROR_INVALID,
				 "a record has the id %" PRIu64 ", which no event lists", id);
	*event = found;
	return NULL;
}

struct error *record_sample_id(const struct event *event, const struct record *record,
			       struct sample_id *sample_id)
{
	size_t size = record_trailer_size(event);
	uint64_t present = size ? event->attr.sample_type : 0;
	struct cursor fields = record_fields(record);

	*sample_id = (struct sample_id){ .pid = PERF_NO_ID, .tid = PERF_NO_ID, .cpu = PERF_NO_ID };
	cursor_span(&fields, cursor_left(&fields) - MIN(size, cursor_left(&fields)));
	if (present & PERF_SAMPLE_TID) {
		sample_id->pid = cursor_u32(&fields);
		sample_id->tid = cursor_u32(&fields);
	}
	if (present & PERF_SAMPLE_TIME)
		sample_id->time = cursor_u64(&fields);
	if (present & PERF_SAMPLE_ID)
		sample_id->id = cursor_u64(&fields);
	if (present & PERF_SAMPLE_STREAM_ID)
		cursor_u64(&fields);
	if (present & PERF_SAMPLE_CPU) {
		sample_id->cpu = cursor_u32(&fields);
		cursor_u32(&fields);
	}
	if (present & PERF_SAMPLE_IDENTIFIER)
		sample_id->id = cursor_u64(&fields);
	return cursor_check(&fields, "a record's trailer");
}

size_t record_begin(GByteArray *out, uint32_t type, uint16_t misc)
{
	size_t start = out->len;
	struct perf_event_header header = { .type = type, .misc = misc };

	put_bytes(out, &header, sizeof(header));
	return start;
}

void record_end(GByteArray *out, size_t start, const struct sample_id *sample_id)
{
	put_zeros(out, -(out->len - start) % sizeof(uint64_t));
	if (sample_id) {
		uint64_t trailer[] = { sample_id->pid | (uint64_t)sample_id->tid << 32,
				       sample_id->time, sample_id->cpu, sample_id->id };
		put_bytes(out, trailer, sizeof(trailer));
	}
	g_assert(out->len - start <= RECORD_MAX_SIZE);

	uint16_t size = out->len - start;
	memcpy(out->data + start + offsetof(struct perf_event_header, size), &size, sizeof(size));
}

struct perf_event_attr attr_normal_form(const struct perf_event_attr *attr)
{
	struct perf_event_attr normal =
		attr_read((struct span){ (const uint8_t *)attr, PERF_ATTR_SIZE_VER7 });

	normal.sample_type &= KNOWN_SAMPLE_FIELDS & ~(uint64_t)ABNORMAL_SAMPLE_FIELDS;
	normal.sample_type |= NORMAL_SAMPLE_FIELDS;
	normal.branch_sample_type &= KNOWN_BRANCH_BITS;
	normal.read_format &= KNOWN_READ_BITS;
	attr_set_flags(&normal, attr_flags(&normal) & KNOWN_ATTR_FLAGS);
	normal.sample_id_all = 1;
	normal.write_backward = 0;
	normal.sample_regs_user = 0;
	normal.sample_stack_user = 0;
	normal.aux_sample_size = 0;
	normal.__reserved_2 = 0;
	normal.__reserved_3 = 0;
	return normal;
}
