/*
 * Reads the PMUs that sysfs lists. Each is a directory of root, with its type, format terms and
 * named events.
 */
#pragma once

#include "agent/events/spec.h"
#include "agent/events/syntax.h"

#define PMU_ROOT "/sys/bus/event_source/devices"

bool pmu_exists(const char *root, const char *pmu);
bool pmu_has_event(const char *root, const char *pmu, const char *event);

/* Gives spec the PMU's type and, for one outside the cores, its CPUs. */
struct error *pmu_select(const char *root, const char *pmu, struct event_spec *spec);

/* Applies one of the PMU's terms or named events. Any other is an ERROR_USAGE. */
struct error *pmu_apply_term(const char *root, const char *pmu, const struct event_term *term,
			     struct perf_event_attr *attr);

struct core_pmu {
	char *name;
	uint32_t type;
	GArray *cpus; /* int */
};

/* Where cores are of several kinds: a struct core_pmu for each, by type. Else empty. */
GPtrArray *pmu_list_cores(const char *root);

/* A decimal or 0x number. A bare word is 1. */
struct error *event_term_number(const struct event_term *term, uint64_t *number);

/* Whether the PMU is that of the CPU's cores, or of one kind of them. */
bool pmu_is_core(const char *root, const char *pmu);
