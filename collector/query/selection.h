/* The part of the fleet's samples that a query asks about: host, event, from, to, match, focus. */
#pragma once

#include "collector/http/request.h"
#include "collector/query/pattern.h"
#include "collector/query/selector.h"

/* What a sample has of its own. Every other name in a selector is the host, or a label. */
enum sample_key {
	SAMPLE_KEY_COMM,
	SAMPLE_KEY_PID,
	SAMPLE_KEY_TID,
	SAMPLE_KEY_CPU,
	SAMPLE_KEY_CGROUP,
	SAMPLE_KEY_CONTAINER,
	SAMPLE_KEY_UNIT,
	SAMPLE_KEY_POD,
	SAMPLE_KEY_COUNT,
};

/* False if name is none of them. */
bool sample_key_find(const char *name, enum sample_key *key);
const char *sample_key_name(enum sample_key key);

/* Whether the values of the key with this name are numbers: pid, tid and cpu. */
bool key_is_number(const char *name);

struct matcher {
	char *name;
	enum sample_key key; /* SAMPLE_KEY_COUNT for the host and for labels */
	bool negated;
	char *value;
	Pattern *pattern; /* or NULL, to compare with value */
};

static inline bool matcher_wants_one_value(const struct matcher *matcher)
{
	return !matcher->pattern && !matcher->negated && *matcher->value;
}

typedef struct selection {
	char *event;            /* NULL: the first that has samples */
	int64_t from_ns, to_ns; /* half-open; INT64_MIN and INT64_MAX where unbounded */
	GPtrArray *hosts;       /* patterns; empty for all */
	GPtrArray *matchers;
	Pattern *focus; /* or NULL */
	bool inlines;   /* inline=1 shows inlined functions as frames; it selects nothing */
	Veto *veto; /* the request's: a regular expression that passes its limits fails the query */
} Selection;

/* Errors are ERROR_USAGE or ERROR_LIMIT, and name the parameter. */
struct error *selection_from_request(const Request *request, int64_t now_ns,
				     struct selection **selection);

/* The same, but base_host, base_match, base_event, and base_from with base_to take their namesakes'
 * place. */
struct error *selection_of_base(const Request *request, int64_t now_ns,
				struct selection **selection);

/* Everything. */
struct selection *selection_new(void);
void selection_free(struct selection *selection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Selection, selection_free)

/* Narrows the selection by a Prometheus selector. */
struct error *selection_add_match(struct selection *selection, const char *selector);
struct error *selection_add_term(struct selection *selection, const struct selector_term *term);

/* The host if name is "host", and else that label, or NULL. */
const char *stream_label(const char *host, json_t *labels, const char *name);

/* The tests below are thread-safe. A label that is absent matches as "". */
bool matcher_takes(const struct selection *selection, const struct matcher *matcher,
		   const char *text);
bool selection_takes_stream(const struct selection *selection, const char *host, json_t *labels);

/* Whether any matcher asks about key. */
bool selection_uses(const struct selection *selection, enum sample_key key);

/* Whether value (numbers in decimal) passes every matcher of key. */
bool selection_takes(const struct selection *selection, enum sample_key key, const char *value);

/* Whether focus, which must be set, matches somewhere in a frame's name. */
bool selection_focuses_on(const struct selection *selection, const char *name);
