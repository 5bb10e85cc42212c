/* The samples that a call asks about. */
#pragma once

#include "collector/pyroscope/calls.h"
#include "collector/query/query.h"

struct scope {
	int64_t start_ms, end_ms; /* 0 for no bound */
	char *const *selectors;
	size_t selector_count;
	const char *type; /* or NULL */
};

struct error *scope_select(const struct call *call, const struct scope *scope,
			   struct selection **selection);
struct error *scope_query(const struct call *call, const struct scope *scope, struct query **query);
