/*
 * Writes rows of keys and figures as JSON, as aligned text or as CSV. Reports and diffs share this,
 * and the parameters that choose their rows and format.
 */
#pragma once

#include "collector/http/request.h"

enum table_format {
	TABLE_JSON,
	TABLE_TEXT,
	TABLE_CSV,
};

struct table_parameters {
	const char *by;
	uint64_t limit;
	unsigned format; /* enum table_format */
};

struct error *table_read_parameters(const Request *request, struct table_parameters *parameters);

/* Reads the rows from source while the reply is sent, so that they are never copied. */
struct table {
	char **keys;
	size_t row_count;
	/* The value is valid until the next call. */
	const char *(*value)(const void *source, size_t row, unsigned key);
	/* Optional: what stands before the value, in text. */
	const char *(*prefix)(const void *source, size_t row, unsigned key);
	void (*add_json_figures)(const void *source, size_t row, json_t *object);
	void (*add_text_figures)(const void *source, size_t row, GString *text);
	void (*add_csv_figures)(const void *source, size_t row, GString *text);
	void *source;
	GDestroyNotify free_source;
};

/* Each takes the table's source. This one takes head too, and adds "rows" to it. */
void table_reply_json(Request *request, const struct table *table, json_t *head);
void table_reply_text(Request *request, const struct table *table, const char *head,
		      const char *figure_headings, const char *figure_rules);
void table_reply_csv(Request *request, const struct table *table, const char *figure_headings);
