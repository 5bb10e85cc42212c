/*
 * Makes the event of a probe: parses its list of fields, and describes them in a format like a
 * tracepoint's.
 */
#pragma once

#include "agent/bpf/probe_abi.h"
#include "agent/events/spec.h"
#include "agent/events/syntax.h"
#include "agent/probe_sites/probe_name.h"

enum {
	PROBE_RETVAL = -1
};

struct probe_field_spec {
	char name[32];
	int argument; /* its number, or PROBE_RETVAL */
	bool is_hex;
	struct probe_field layout;
};

struct probe_spec {
	ProbeName *name;
	unsigned field_count;
	struct probe_field_spec fields[PROBE_FIELDS_MAX];
	unsigned payload_size;
	int outputs_fd; /* the map that takes the event's counters, once it is loaded; else -1 */
};

/* Appends the event, if the name is a probe's. Nothing is looked up yet. */
struct error *probe_spec_add(const struct parsed_event *parsed, GPtrArray *specs);

void probe_spec_free(struct probe_spec *probe);

/* Either may be NULL. */
bool probe_specs_equal(const struct probe_spec *a, const struct probe_spec *b);

/* Gives each probe of a plan its format, under an id that no other event there has. */
void probe_specs_describe(GPtrArray *groups);
