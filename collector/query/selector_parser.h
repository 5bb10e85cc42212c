/* Parses a Prometheus selector: {name="value", other=~"regex"}. The braces are optional. */
#pragma once

#include <stdbool.h>

#include "shared/error.h"

struct selector_term {
	const char *name;
	const char *value; /* without its quotes and escapes */
	bool negated;
	bool is_regex;
};

typedef struct error *selector_visitor(void *context, const struct selector_term *term);

/* Calls visit for each term. A syntax error is an ERROR_USAGE that gives its offset. */
struct error *selector_parse(const char *text, selector_visitor *visit, void *context);
