/* Compiles a --filter on the numbers among an event's fields into steps for a BPF program. */
#pragma once

#include "agent/events/probe_spec.h"
#include "shared/perf/events.h"

/* A filter that does not fit is an ERROR_USAGE. */
struct error *filter_compile_for_probe(const struct probe_spec *probe, const char *text,
				       struct compiled_filter *filter);

/* False if the filter is one that only the kernel can apply. */
bool filter_compile_for_tracepoint(const struct tracepoint *tracepoint, const char *text,
				   struct compiled_filter *filter);
