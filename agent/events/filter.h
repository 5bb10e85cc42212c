/* Gives an event's --filter to the kernel, which then samples and counts only the hits that pass.
 */
#pragma once

#include <errno.h>

#include "agent/events/spec.h"

/* An errno that neither perf_event_open() nor its ioctls give. */
#define FILTER_REFUSED EILSEQ

/* An ERROR_USAGE unless the event has fields. */
struct error *event_filter_set(struct event_spec *spec, const char *filter);

/* For a counter that does not count yet. Sets errno if it fails. */
bool event_filter_apply(const struct event_spec *spec, int fd);

/* The error for FILTER_REFUSED. It lists the event's fields. */
struct error *event_filter_error(const struct event_spec *spec);
