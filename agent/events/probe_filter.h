/* Compiles a --filter on a probe's fields into steps for its BPF program. */
#pragma once

#include "agent/events/probe_spec.h"

/* steps has room for PROBE_FILTER_STEPS_MAX. A filter that does not fit is an ERROR_USAGE. */
struct error *probe_filter_compile(const struct probe_spec *probe, const char *filter,
				   struct probe_filter_step *steps, uint8_t *count);
