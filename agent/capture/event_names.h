/* From an event as it is written to what the kernel calls it. */
#pragma once

#include "agent/capture/event_spec.h"
#include "agent/capture/event_syntax.h"

/*
 * Appends to specs the event, or each one that its pattern matches, with its terms and modifiers.
 * An unknown name is an ERROR_USAGE that suggests the nearest. pmu_root is PMU_ROOT but in tests.
 */
struct error *event_names_resolve(const char *pmu_root, const struct written_event *written,
				  GPtrArray *specs);
