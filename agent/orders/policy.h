/*
 * Holds the host's limits on what a burst may order, and checks the events of an order against
 * them. docs/reference/agent.md has the rules.
 */
#pragma once

#include "agent/events/spec.h"
#include "agent/events/syntax.h"

#define CPU_BUDGET_DEFAULT 2.0

/* The kinds of --allow-remote, as bits. */
enum remote_kind {
	REMOTE_SPEEDS = 1 << 0, /* with the CPU clock and off-CPU time; part of every other kind */
	REMOTE_TRACEPOINTS = 1 << 1,
	REMOTE_PROBES = 1 << 2,
	REMOTE_HARDWARE = 1 << 3,
	REMOTE_SOFTWARE = 1 << 4,
	REMOTE_NONE = 1 << 5,
};

struct policy {
	unsigned allowed;
	double cpu_budget; /* in percent of all CPUs */
};

/* Adds the kinds of a list such as "tracepoints,probes" to *allowed. */
struct error *policy_parse_kinds(const char *text, unsigned *allowed);
struct error *policy_parse_budget(const char *text, double *percent);

/* Tells an event's kind by its spelling alone, so that one which is refused is never looked up. */
enum remote_kind policy_guess_kind(const struct parsed_event *event);
enum remote_kind policy_kind_of(const struct event_spec *spec);
struct error *policy_check_kind(unsigned allowed, enum remote_kind kind, const char *name);

/* These two refuse what no policy allows. The first comes before the event is looked up. */
struct error *policy_check_spelling(const struct parsed_event *event, const char *group_modifiers);
struct error *policy_check_new_event(const struct event_spec *spec);
