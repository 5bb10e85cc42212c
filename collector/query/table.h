/* Rows of keys and figures, as aligned text or as CSV. Names stay text in both. */
#pragma once

#include "collector/http/request.h"

struct table {
	char **keys;
	size_t row_count;
	const char *(*value)(void *context, size_t row, unsigned key); /* until the next call */
	const char *(*mark)(void *context, size_t row, unsigned key);  /* before it; optional */
	void (*add_figures)(void *context, size_t row, GString *text);
	void (*release)(void *context);
	void *context;
};

/* Both take the table's context. Figures stand before the keys in text, and after them in CSV. */
void table_reply_text(Request *request, const struct table *table, const char *head,
		      const char *figure_headings, const char *figure_rules);
void table_reply_csv(Request *request, const struct table *table, const char *figure_headings);

/* Users' text must not steer the terminal or start a line. */
void table_add_printable(GString *text, const char *value);
