/*
 * Holds a query's selection (host, event, from, to, match and focus), and tests streams and values
 * against it. plan.c applies it to streams, and exec/filter.c to samples.
 */
#pragma once

#include "collector/query/key_values.h"
#include "collector/query/languages.h"
#include "collector/query/pattern.h"
#include "collector/query/selector_parser.h"
#include "shared/deferred_error.h"

enum {
	MATCHERS_MAX = 64
};

/* One term of a selector. */
struct matcher {
	char *name;
	/* A key of tasks, or language. SAMPLE_KEY_NONE for labels and keys of streams. */
	enum sample_key key;
	bool of_field; /* its name is field_NAME, and its key SAMPLE_KEY_NONE */
	bool of_pods;  /* see key_reads_pods(). Its key is then SAMPLE_KEY_POD. */
	bool of_scope; /* see scope.h. No label takes the place of its key. */
	bool negated;
	char *value;
	Pattern *pattern; /* or NULL, to compare with value */
	/* For language: which ones the value or the pattern matches, and whether it matches "". */
	LanguageSet languages;
	bool matches_empty;
};

/* Of a frame's keys, a selector knows only language. */
static inline bool selector_knows_key(enum sample_key key)
{
	return sample_keys[key].scope != KEY_OF_FRAME || key == SAMPLE_KEY_LANGUAGE;
}

static inline bool matcher_wants_one_value(const struct matcher *matcher)
{
	return !matcher->pattern && !matcher->negated && *matcher->value;
}

typedef struct selection {
	char *event;                     /* NULL: the first that has samples */
	int64_t from_ns, to_ns;          /* half-open; INT64_MIN and INT64_MAX where unbounded */
	uint64_t min_period, max_period; /* half-open too; of a wait, its whole length */
	GPtrArray *hosts;                /* patterns; empty for all */
	GPtrArray *matchers;
	bool matches_language;  /* one of the matchers does */
	Pattern *focus;         /* or NULL */
	bool inlines;           /* inline=1 shows inlined functions as frames; it selects nothing */
	bool hides_interpreter; /* interpreter=0, which selects nothing either */
	char *weight;      /* the key field_NAME whose values count in place of periods, or NULL */
	bool hides_idle;   /* idle=0 leaves out waits for work */
	bool self_at_leaf; /* leaf=1 takes the stacks of waits as any others */
	DeferredError *deferred_error; /* set when a regular expression exceeds its limits */

	/* See scope.h. */
	bool is_scoped, scopes_tasks, scopes_pods;
	bool seeks_presence;       /* it sees every stream that may have the scope's samples */
	struct presence *presence; /* or NULL; a copy of the selection has none */
} Selection;

/* A new selection takes everything. */
struct selection *selection_new(void);
struct selection *selection_copy(const struct selection *selection);
void selection_free(struct selection *selection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Selection, selection_free)

/* Narrows the selection by a Prometheus selector. */
struct error *selection_add_match(struct selection *selection, const char *selector);
struct error *selection_add_term(struct selection *selection, const struct selector_term *term);

static inline const struct matcher *selection_matcher_at(const struct selection *selection,
							 unsigned index)
{
	return selection->matchers->pdata[index];
}

/* The tests below are thread-safe. A label that is absent matches as "". */
bool matcher_takes(const struct selection *selection, const struct matcher *matcher,
		   const char *text);
bool selection_takes_host(const struct selection *selection, const char *host);
bool selection_takes_stream(const struct selection *selection, const struct stream_fields *stream);

/* Whether it would take the stream if its scope had samples there. */
bool selection_may_take_stream(const struct selection *selection,
			       const struct stream_fields *stream);

/* Whether the scope's matchers of hosts and labels take the stream. */
bool selection_may_see_stream(const struct selection *selection,
			      const struct stream_fields *stream);

/* Whether an answer may tell of the stream, whatever the other matchers say. */
bool selection_sees_stream(const struct selection *selection, const struct stream_fields *stream);

/* Whether the scope takes a task of a stream that it sees. The task has no labels. */
bool selection_sees_task(const struct selection *selection, const struct task_fields *task);

/* Whether any matcher asks about key. */
bool selection_uses(const struct selection *selection, enum sample_key key);

/* Whether it asks what the stacks of waits mean. */
static inline bool selection_reads_waits(const struct selection *selection)
{
	return selection->hides_idle || selection_uses(selection, SAMPLE_KEY_WAIT);
}

static inline bool selection_filters_stacks(const struct selection *selection)
{
	return selection->focus || selection->matches_language || selection_reads_waits(selection);
}

static inline bool selection_bounds_periods(const struct selection *selection)
{
	return selection->min_period || selection->max_period != UINT64_MAX;
}

static inline bool selection_takes_period(const struct selection *selection, uint64_t period)
{
	return period >= selection->min_period &&
	       (period < selection->max_period || selection->max_period == UINT64_MAX);
}

/* Whether it filters stacks or tasks, and so may take only part of a stream. */
bool selection_filters_samples(const struct selection *selection);

/* The same for one stream, whose labels may take the place of keys that come from pods. */
bool selection_filters_samples_of(const struct selection *selection, json_t *labels);

/* Whether value (numbers in decimal) passes every matcher of key, but for those of_pods or
 * of_scope. */
bool selection_takes(const struct selection *selection, enum sample_key key, const char *value);

/* Whether the task passes every matcher that is of_pods, but for the scope's. */
bool selection_takes_pod(const struct selection *selection, const struct task_fields *task);

/* A matcher of a field takes the text that perf prints, and the number in decimal or as 0x... */
bool matcher_takes_field(const struct selection *selection, const struct matcher *matcher,
			 const struct field_value *value);

/* For a stack with frames of these languages. A matcher asks for one such frame, or for none. */
bool selection_takes_languages(const struct selection *selection, LanguageSet languages);

/* Whether focus, which must be set, matches somewhere in a frame's name. */
bool selection_focuses_on(const struct selection *selection, const char *name);

static inline bool selection_touches(const struct selection *selection, int64_t start_ns,
				     int64_t end_ns)
{
	return end_ns >= selection->from_ns && start_ns < selection->to_ns;
}

static inline bool selection_covers(const struct selection *selection, int64_t start_ns,
				    int64_t end_ns)
{
	return start_ns >= selection->from_ns && end_ns < selection->to_ns;
}

static inline bool selection_is_bounded(const struct selection *selection)
{
	return selection->from_ns != INT64_MIN && selection->to_ns != INT64_MAX;
}
