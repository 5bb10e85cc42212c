/* Parses perf's event syntax, such as "cycles:u,cpu/event=0x3c/,{cpu-clock,page-faults}:S". */
#pragma once

#include <stdbool.h>

#include "shared/perf/events.h"

struct event_term {
	char *key;
	char *value; /* NULL for a bare word */
};

struct parsed_event {
	char *text;      /* all of it, as typed */
	char *name;      /* before the terms and modifiers: an event, or a PMU */
	char *fields;    /* a probe's list, which text leaves out; NULL unless it is a probe */
	GArray *terms;   /* struct event_term; NULL without slashes */
	char *modifiers; /* "" for none */
};

/* An event outside braces is a group of its own. */
struct parsed_group {
	GPtrArray *events; /* struct parsed_event */
	char *modifiers;
	bool braced;
};

/* Gives an array of struct parsed_group, or an ERROR_USAGE. */
struct error *event_syntax_parse(const char *text, GPtrArray **groups);

/* Reads "key=value,word" into an array of struct event_term. */
struct error *event_terms_parse(const char *text, GArray **terms);
