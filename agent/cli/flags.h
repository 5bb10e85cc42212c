/*
 * Defines the agent's options, and parses their values from one source: the command line or a
 * configuration file.
 */
#pragma once

#include "agent/record/settings.h"
#include "shared/options.h"

/* Which options a command takes. */
enum flag_scope {
	SCOPE_ANY = 1 << 0,
	SCOPE_STREAM = 1 << 1,
	SCOPE_RECORD = 1 << 2,
	SCOPE_IMPORT = 1 << 3,
};

enum choice {
	CHOICE_UNSET,
	CHOICE_NO,
	CHOICE_YES,
};

enum call_graph {
	CALL_GRAPH_UNSET,
	CALL_GRAPH_AUTO,
	CALL_GRAPH_FP,
	CALL_GRAPH_DWARF,
	CALL_GRAPH_NONE,
};

/* Zero, NULL and empty mean that the option was not given. */
typedef struct flags {
	bool help, version;
	char *config;

	GPtrArray *collectors; /* ends with NULL */
	char *token_file, *ca_file, *host, *spool;
	json_t *labels;
	uint64_t spool_max, chunk_bytes, chunk_ns;

	GArray *requests; /* struct event_request */
	struct speed_flags speeds;
	enum choice callchains, defer_callchains, trace_offcpu, unsafe_return_probes;
	enum breakpoints breakpoints;
	struct policy policy;
	enum call_graph call_graph;
	uint32_t stack_copy; /* of --call-graph dwarf */

	bool all_cpus;
	GArray *pids; /* pid_t */
	char *cgroup;
	uint64_t duration_ns, ring_pages;

	char *kubernetes, *kubernetes_node, *kubernetes_token_file, *kubernetes_ca_file;

	bool has_at;
	int64_t at_ns;
} Flags;

Flags *flags_new(void);
void flags_free(Flags *flags);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Flags, flags_free)

/* The table of the options in scopes. The caller frees it. */
struct option_spec *flags_options(unsigned scopes);

/* An option_handler whose context is a Flags. */
struct error *flags_set(void *context, const struct option_spec *option, const char *value);

/* After the last option: refuses a speed that applies to nothing, and more than one target. */
struct error *flags_check(const Flags *flags);

/* Whether the option names events, their filter or a speed. */
bool flags_option_is_of_group(const struct option_spec *option);

bool flags_have_target(const Flags *flags);
