/*
 * Resolves a parsed event's name to attrs, by asking each event source in turn: generic events, the
 * PMUs in sysfs, tracepoints and libpfm. A new kind of event is one more entry of event_sources[]
 * in names.c.
 */
#pragma once

#include "agent/events/spec.h"
#include "agent/events/syntax.h"

/*
 * Appends to specs the event, or each one that its pattern matches, with its terms and modifiers.
 * An unknown name is an ERROR_USAGE that suggests the nearest. pmu_root is PMU_ROOT but in tests.
 */
struct error *event_names_resolve(const char *pmu_root, const struct parsed_event *parsed,
				  GPtrArray *specs);
