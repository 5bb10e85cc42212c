/* Parses and writes the framing of little-endian perf records, and their sample_id trailer. */
#pragma once

#include "shared/cursor.h"
#include "shared/perf/events.h"

/* Borrows its bytes. */
struct record {
	uint32_t type;
	uint16_t misc;
	struct span bytes; /* header included, and the payload after TRACING_DATA and AUXTRACE */
};

/*
 * The trailer that sample_id_all gives every record but a sample: the task, CPU, time and counter
 * that it came from. Absent fields are PERF_NO_ID, or 0 for time and ids.
 */
struct sample_id {
	uint32_t pid, tid, cpu;
	uint64_t time;
	uint64_t id;
};

/*
 * The full size of the record that starts with prefix, which must hold its first 16 bytes or
 * all of it. Knows the types whose size is not all in the header's field.
 */
struct error *record_full_size(struct span prefix, uint64_t *size);

/* record_next() for what is not a whole record of the kernel's. */
struct error *record_next_unusual(struct cursor *records, struct record *record);

/* Takes the next record from records, which must have bytes left. */
static inline struct error *record_next(struct cursor *records, struct record *record)
{
	size_t left = cursor_left(records);

	if (G_UNLIKELY(left < RECORD_HEADER_SIZE))
		return record_next_unusual(records, record);

	const uint8_t *start = records->input.data + records->offset;
	uint64_t header = load_u64(start);
	size_t size = header >> 48;
	if (G_UNLIKELY((uint32_t)header >= RECORD_FIRST_TOOL_TYPE || size < RECORD_HEADER_SIZE ||
		       size > left))
		return record_next_unusual(records, record);
	*record = (struct record){ (uint32_t)header, (uint16_t)(header >> 32), { start, size } };
	records->offset += size;
	return NULL;
}

/* A cursor just past the header. */
static inline struct cursor record_fields(const struct record *record)
{
	return (struct cursor){ .input = record->bytes, .offset = RECORD_HEADER_SIZE };
}

/* The event of a kernel record, sample or not, by its id. With one event or no ids, the first. */
struct error *record_event(const EventTable *events, const struct record *record,
			   const struct event **event);

/* How many bytes at the end of the event's other records are the trailer. */
size_t record_trailer_size(const struct event *event);

/* Reads the trailer of a kernel record other than a sample. event is record_event()'s. */
struct error *record_sample_id(const struct event *event, const struct record *record,
			       struct sample_id *sample_id);

/* "SAMPLE", "SIMPLEPERF_DSO", or "UNKNOWN_200" written into buffer. */
enum {
	RECORD_NAME_SIZE = 24
};
const char *record_type_name(uint32_t type, char buffer[RECORD_NAME_SIZE]);

/* Starts a record at the end of out, and returns where, for record_end(). */
size_t record_begin(GByteArray *out, uint32_t type, uint16_t misc);

/*
 * Pads to 8 bytes, appends sample_id (unless NULL) as the trailer of the normal form, and sets the
 * size. The caller keeps the record within RECORD_MAX_SIZE.
 */
void record_end(GByteArray *out, size_t start, const struct sample_id *sample_id);

/*
 * The normal form, in which chunks and downloads hold their records: every event has these
 * sample fields and sample_id_all, so every trailer is pid, tid, time, cpu and id.
 */
#define NORMAL_SAMPLE_FIELDS                                                                       \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |            \
	 PERF_SAMPLE_CPU)

/* And none has these: ids said twice, group reads (now samples), or the memory of a process. */
#define ABNORMAL_SAMPLE_FIELDS                                                                     \
	(PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_READ | PERF_SAMPLE_REGS_USER |       \
	 PERF_SAMPLE_STACK_USER | PERF_SAMPLE_AUX)

enum {
	NORMAL_TRAILER_SIZE = 32
};

/* attr in normal form, without the bits that perf 6.1 does not know. */
struct perf_event_attr attr_normal_form(const struct perf_event_attr *attr);
