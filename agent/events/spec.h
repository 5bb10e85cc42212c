/*
 * Defines the event spec, which describes one event to record from the resolution of its name until
 * it is opened.
 */
#pragma once

#include "shared/perf/events.h"
#include "shared/speed.h"

enum {
	PRECISION_MAX = 3
};

/* The fields of an attr that say what to count. */
struct event_encoding {
	uint32_t type;
	uint64_t config, config1, config2;
};

enum event_role {
	ROLE_SAMPLED,
	ROLE_OFFCPU_SWITCH, /* sampled, and the source of offcpu-time */
	ROLE_WAITS,         /* is offcpu-time: BPF writes the records of waits to it, with stacks */
	ROLE_SIDEBAND,      /* carries the records that describe processes */
	ROLE_WAKEUP,        /* writes to the wake-up rings when code is mapped; in no chunk */
	ROLE_WAIT_RECORDS,  /* takes the records of waits that need no stack; in no chunk */
};

/* The BPF programs write to such an event, on whole CPUs, and keep to the target themselves. */
static inline bool role_is_for_waits(enum event_role role)
{
	return role == ROLE_WAITS || role == ROLE_WAIT_RECORDS;
}

typedef struct event_spec {
	char *name;
	enum event_role role;
	struct perf_event_attr attr;
	struct tracepoint tracepoint;
	struct probe_spec *probe; /* or NULL. Its attr is what chunks show: a tracepoint's. */
	char *filter;             /* on its fields, in the kernel's syntax; or NULL */
	char *pmu;                /* whose terms it takes, if it was found in sysfs; else NULL */
	GArray *cpus;             /* int: where its PMU outside the cores counts, or NULL */
	/* Where cores are of several kinds: the struct event_encoding to try on a CPU, in turn. */
	GArray *encodings;
	struct speed speed;
	bool renamed;        /* by the term name= */
	bool modes_given;    /* by :u, :k or :h */
	bool reads_counts;   /* :S */
	bool most_precise;   /* :P */
	bool no_callchains;  /* by the term call-graph=no */
	bool filtered_walks; /* only the hits that pass its filter are walked */
	bool rationed_walks; /* it copies stacks, and some hits in runtimes are walked too */
} EventSpec;

/* Appends a new event to specs, an array from event_specs_new(). */
struct event_spec *event_spec_add(GPtrArray *specs, const char *name, uint32_t type,
				  uint64_t config);
GPtrArray *event_specs_new(void);

/* Applies letters of EVENT_MODIFIERS, on top of any before. */
struct error *event_spec_modify(struct event_spec *spec, const char *modifiers);

bool event_spec_counts_on(const struct event_spec *spec, int cpu);

struct event_encoding event_encoding_of(const struct perf_event_attr *attr);
void event_encoding_apply(const struct event_encoding *encoding, struct perf_event_attr *attr);

/* Whether any of the events is counted by hardware. */
bool event_specs_need_pmu(const GPtrArray *specs);

/* Whether two arrays of events would open the same counters under the same names. */
bool event_specs_equal(const GPtrArray *a, const GPtrArray *b);
