/*
 * Reads the fields that every record in the agent's rings has at a fixed offset, without parsing
 * the record.
 */
#pragma once

#include "shared/perf/record.h"

/* The record that starts at bytes, which the kernel wrote whole. */
static inline struct record live_record_at(const uint8_t *bytes)
{
	struct perf_event_header header;
	memcpy(&header, bytes, sizeof(header));
	return (struct record){ header.type, header.misc, { bytes, header.size } };
}

/*
 * A sample starts with id, ip, pid, tid, time and cpu; any other record ends with pid, tid, time,
 * cpu and id.
 */
static inline struct sample_id live_record_sample_id(const struct record *record)
{
	const uint8_t *start = record->bytes.data + RECORD_HEADER_SIZE;
	const uint8_t *end = record->bytes.data + record->bytes.size;
	bool sample = record->type == PERF_RECORD_SAMPLE;
	const uint8_t *task = sample ? start + 16 : end - NORMAL_TRAILER_SIZE;
	return (struct sample_id){
		.pid = load_u32(task),
		.tid = load_u32(task + 4),
		.time = load_u64(task + 8),
		.cpu = load_u32(task + 16),
		.id = load_u64(sample ? start : end - 8),
	};
}

/* No live event asks for a field between the CPU and the period. */
static inline uint64_t live_sample_period(const struct record *sample,
					  const struct perf_event_attr *attr)
{
	return attr->sample_type & PERF_SAMPLE_PERIOD
		       ? load_u64(sample->bytes.data + RECORD_HEADER_SIZE + 40)
		       : attr->sample_period;
}

/*
 * Where a sample with PERF_SAMPLE_READ has a member's id, or NULL past the last. The counts follow
 * the period, laid out as for counter_group_read().
 */
static inline uint8_t *live_sample_read_id(const struct record *sample,
					   const struct perf_event_attr *attr, uint64_t member)
{
	uint8_t *counts = (uint8_t *)sample->bytes.data + RECORD_HEADER_SIZE +
			  (attr->sample_type & PERF_SAMPLE_PERIOD ? 48 : 40);
	if (!(attr->read_format & PERF_FORMAT_GROUP))
		return member == 0 ? counts + 3 * sizeof(uint64_t) : NULL;
	size_t stride = attr->read_format & PERF_FORMAT_LOST ? 3 : 2;
	return member < load_u64(counts) ? counts + (4 + stride * member) * sizeof(uint64_t) : NULL;
}

/* The record must be in the agent's own memory, not in a ring. */
static inline void live_record_set_id(const struct record *record, uint64_t id)
{
	size_t at = record->type == PERF_RECORD_SAMPLE ? RECORD_HEADER_SIZE
						       : record->bytes.size - sizeof(id);
	memcpy((uint8_t *)record->bytes.data + at, &id, sizeof(id));
}

/* The same, for any record but a sample. */
static inline void live_record_stamp(const struct record *record, uint64_t time, uint32_t cpu,
				     uint64_t id)
{
	uint8_t *trailer = (uint8_t *)record->bytes.data + record->bytes.size - NORMAL_TRAILER_SIZE;
	memcpy(trailer + 8, &time, sizeof(time));
	memcpy(trailer + 16, &cpu, sizeof(cpu));
	live_record_set_id(record, id);
}
