/*
 * Trims the unused part off the stack copies in samples. The kernel reserves the full size for
 * each, and most stacks fill a third of it.
 */
#pragma once

#include "shared/perf/record.h"

/* Sets *copying to a new table of those events that copy stacks, or to NULL if none does. */
struct error *stack_trim_events(const EventTable *events, EventTable **copying);

/*
 * Copies a record that the kernel wrote, and returns the size of the copy. A sample of one of
 * copying's events (it may be NULL) is copied without the unused part of its stack.
 */
size_t stack_trim_copy(const EventTable *copying, const struct record *record, uint8_t *out);
