/* Converts the records of a big-endian machine to little-endian, in place. */
#pragma once

#include "shared/perf/record.h"

/* The header, and the payload's size where one follows: all that record_full_size() reads. */
void byte_order_swap_framing(uint8_t *record, size_t size);

/*
 * The rest of a record whose framing is swapped already. Tracepoint payloads, stack memory, the
 * contents of a feature and the fields of unknown types stay as they are.
 */
struct error *byte_order_swap_fields(const EventTable *events, uint8_t *record, size_t size);

void byte_order_swap_attr(uint8_t *attr, size_t size);
