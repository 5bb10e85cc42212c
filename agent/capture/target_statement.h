/* What envelopes say of the target, so that the collector counts overlapping recordings once. */
#pragma once

#include "agent/capture/counters.h"
#include "shared/json.h"
#include "shared/perf/machine.h"

/* A stream_target, for counters that run from now on. */
json_t *target_statement_make(const Counters *counters, const Cgroups *cgroups);

/* The machine's living processes (uint32_t) in order, or NULL if an envelope cannot list them. */
GArray *target_statement_processes(const Machine *machine);
