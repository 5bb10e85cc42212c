/* Parses the name of a probe, which is spelt as in bpftrace. */
#pragma once

#include <stdbool.h>

#include "shared/error.h"

enum probe_kind {
	PROBE_UPROBE,    /* uprobe:PATH:FUNCTION */
	PROBE_URETPROBE, /* uretprobe:PATH:FUNCTION */
	PROBE_LATENCY,   /* latency:PATH:FUNCTION */
	PROBE_USDT,      /* usdt:PATH:PROVIDER:NAME, or usdt:PATH:NAME */
};

typedef struct probe_name {
	enum probe_kind kind;
	char *text; /* the whole, as it was spelt */
	char *path;
	char *provider; /* NULL for any provider, and for a function */
	char *name;     /* of the function, or of the USDT probe */
	/* By a burst. It is set only in files that the target maps, and never unsafely. */
	bool ordered;
} ProbeName;

/* Whether text starts with the kind of a probe and a colon. */
bool probe_name_has_kind(const char *text);

/*
 * text has no list of arguments, terms or modifiers. FUNCTION is all that follows PATH, so it may
 * hold "::". Any part may stand in double quotes, which are taken off.
 */
struct error *probe_name_parse(const char *text, ProbeName **name);
ProbeName *probe_name_copy(const ProbeName *name);
void probe_name_free(ProbeName *name);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProbeName, probe_name_free)

/* Whether the kernel replaces the function's return address for it. */
static inline bool probe_kind_hooks_return(enum probe_kind kind)
{
	return kind == PROBE_URETPROBE || kind == PROBE_LATENCY;
}
