/*
 * Describes the target in chunk envelopes, so that the collector can count overlapping recordings
 * once.
 */
#pragma once

#include "agent/capture/counters.h"
#include "shared/json.h"
#include "shared/perf/machine.h"

/* A packed struct stream_target, for counters that run from now on. */
json_t *target_metadata_pack(const Counters *counters, const Cgroups *cgroups);

/* The machine's living processes (uint32_t) in order, or NULL if an envelope cannot list them. */
GArray *target_metadata_list_processes(const Machine *machine);
