/*
 * Parses the client's command line. Most flags are parameters of the API, which the collector
 * checks.
 */
#pragma once

#include <stdint.h>

#include "shared/options.h"
#include "shared/speed.h"

/* Which commands take a flag. */
enum flag_scope {
	SCOPE_ANY = 1 << 0,
	SCOPE_START = 1 << 1, /* --from and --to */
	SCOPE_ROWS = 1 << 2,
	SCOPE_INLINE = 1 << 3,
	SCOPE_FORMAT = 1 << 4,
	SCOPE_HOSTS = 1 << 5,
	SCOPE_TOP = 1 << 6,
	SCOPE_DIFF = 1 << 7,
	SCOPE_DOWNLOAD = 1 << 8,
	SCOPE_STATS = 1 << 9,
	SCOPE_SELECTION = 1 << 10,
	SCOPE_STREAMS = 1 << 11,
	SCOPE_THREADS = 1 << 12,
	SCOPE_HISTOGRAM = 1 << 13,
	SCOPE_BURST = 1 << 14,
	SCOPE_BURSTS = 1 << 15,
	SCOPE_WEIGHT = 1 << 16,
};

enum format {
	FORMAT_TEXT,
	FORMAT_JSON,
	FORMAT_CSV,
	FORMAT_NAMES,
	FORMAT_IDS,
};

enum colour_choice {
	COLOUR_AUTO,
	COLOUR_ALWAYS,
	COLOUR_NEVER,
};

struct parameter {
	char *name, *value;
};

/* One -e of `burst`. Its speed is zero if it stands before the first. */
struct event_flag {
	char *events;
	struct speed speed;
};

struct burst_flags {
	GArray *events; /* struct event_flag */
	struct speed_flags speeds;
	int64_t duration_ns; /* 0 if not given */
	const char *note;
	bool trace_offcpu, standing, detach;
};

/* Its strings are borrowed from argv or the environment. */
typedef struct flags {
	const char *collector, *token_file, *ca_file, *output;
	GArray *parameters;
	GPtrArray *operands;
	enum format format;
	enum colour_choice colour;
	int64_t timeout_ns, delay_ns;
	uint64_t iterations; /* 0 for no end */
	struct burst_flags burst;
	bool quiet, help, version;
} Flags;

struct flags flags_new(void);
void flags_clear(struct flags *flags);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Flags, flags_clear)

/* The caller frees the table. */
struct option_spec *flags_options(unsigned scopes);
option_handler flags_set;

/* NULL if the parameter was not given. */
const char *flags_parameter(const struct flags *flags, const char *name);

/* Adds ?NAME=VALUE or &NAME=VALUE. */
void uri_add_parameter(GString *uri, const char *name, const char *value);

/* Gives route with all parameters except those in left_out, which is NULL-terminated or NULL. */
GString *flags_make_uri(const struct flags *flags, const char *route, const char *const *left_out);
