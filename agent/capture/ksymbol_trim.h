/*
 * The kernel adds each listener's trailer to the size of a KSYMBOL record, and does not take it off
 * for the next. So beside another recording, the record ends with whatever the ring held before.
 */
#pragma once

#include <glib.h>

#include "shared/perf/record.h"

/* A live record without that surplus. The size in its header stays. */
static inline struct record ksymbol_trimmed(struct record record)
{
	if (G_LIKELY(record.type != PERF_RECORD_KSYMBOL))
		return record;

	/* The name follows an address, a length, a type and flags, and is padded to a word. */
	size_t name_at = RECORD_HEADER_SIZE + 16;
	size_t length =
		strnlen((const char *)record.bytes.data + name_at, record.bytes.size - name_at);
	record.bytes.size =
		MIN(record.bytes.size, name_at + (length / 8 + 1) * 8 + NORMAL_TRAILER_SIZE);
	return record;
}
