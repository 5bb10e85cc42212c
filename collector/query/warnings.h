/*
 * Writes the warnings of an answer: filters that match nothing, recordings that the answer leaves
 * out, data that retention has removed or that is damaged, and samples that are missing or cut.
 * Without them such an answer would look like that of an idle fleet, or like a filtered one.
 *
 * Each list of warnings is a new array that owns its sentences.
 */
#pragma once

#include "collector/query/plan.h"
#include "collector/query/stack_advice.h"

/* Collects which of the names and values in a selector occur in the fleet. */
typedef struct warning_checker WarningChecker;

WarningChecker *warning_checker_new(const struct selection *selection);
void warning_checker_free(WarningChecker *checker);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WarningChecker, warning_checker_free)

/* Call this for every stream in the selection's time, whether the selection takes it or not. */
void warning_checker_add_stream(WarningChecker *checker, const struct stream_fields *stream);

/* Warns of a time, a label or a value that no host has. */
GPtrArray *warnings_of_selection(const WarningChecker *checker);

/* The same, and warnings about retention, hosts and events, for an answer that sums nothing. */
GPtrArray *warnings_of_plan(const struct query_plan *plan);

/* The totals of one of the answer's events, before match and focus. */
struct scanned_event {
	const struct plan_event *event;
	uint64_t samples, period, unsampled_ns;
};

struct scan_summary {
	int event; /* an index into the plan's, ALL_EVENTS or NO_EVENT */
	uint64_t considered_samples, selected_samples; /* before and after match and focus */
	struct cut_summary cuts[CUT_CAUSE_COUNT];      /* 0 unless the answer depends on stacks */
	const struct scanned_event *events;
	unsigned event_count;
	bool hides_loss;
	GHashTable *damaged; /* the reason, by the object's name */
	const GPtrArray *symbol_warnings;
};

/* The plan's warnings, and those about what the scan has found. */
GPtrArray *warnings_of_scan(const struct query_plan *plan, const struct scan_summary *scan);
