/*
 * Trims stale bytes off the end of KSYMBOL, BPF_EVENT and TEXT_POKE records. The kernel adds each
 * listener's trailer to the size of such a record, and does not take it off for the next. So beside
 * another recording, the record ends with whatever the ring held before, where its time and id are
 * expected.
 */
#pragma once

#include <glib.h>

#include "shared/perf/record.h"

static inline bool record_may_have_stale_tail(const struct record *record)
{
	return G_UNLIKELY(record->type == PERF_RECORD_KSYMBOL ||
			  record->type == PERF_RECORD_BPF_EVENT ||
			  record->type == PERF_RECORD_TEXT_POKE);
}

/* The size in its header stays, until record_restate_size(). */
static inline struct record record_without_stale_tail(struct record record, size_t trailer_size)
{
	if (!record_may_have_stale_tail(&record))
		return record;

	struct cursor fields = record_fields(&record);
	if (record.type == PERF_RECORD_TEXT_POKE) {
		cursor_u64(&fields); /* the address */
		size_t old_size = cursor_u16(&fields);
		cursor_span(&fields, old_size + cursor_u16(&fields));
	} else {
		cursor_span(&fields, 16);
		if (record.type == PERF_RECORD_KSYMBOL)
			cursor_string(&fields);
	}

	size_t padded = (record.bytes.size - cursor_left(&fields) + 7) / 8 * 8;
	if (!fields.overrun)
		record.bytes.size = MIN(record.bytes.size, padded + trailer_size);
	return record;
}

/* For a record in the caller's own memory. */
static inline void record_restate_size(const struct record *record)
{
	uint16_t size = record->bytes.size;
	memcpy((uint8_t *)record->bytes.data + offsetof(struct perf_event_header, size), &size,
	       sizeof(size));
}
