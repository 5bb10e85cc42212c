/* Prints the collector's lists of hosts, streams and bursts, as tables or as lines of names. */
#pragma once

#include <stdbool.h>

#include "shared/error.h"
#include "shared/json.h"

struct table_column {
	const char *heading;
	bool right_aligned;
};

struct table_layout {
	const struct table_column *columns;
	unsigned column_count;
	/* Appends one owned text for each column. */
	void (*add_cells)(GPtrArray *cells, json_t *row, int64_t now_seconds);
	bool (*is_amiss)(json_t *row); /* such a row is yellow */
};

void table_append(GString *out, const struct table_layout *layout, json_t *rows,
		  int64_t now_seconds, bool colour);

/* Appends a line for each row, with the text under key. */
void table_append_column(GString *out, json_t *rows, const char *key);

/* Whether a host or a stream has missing or dropped chunks. */
bool table_row_lacks_chunks(json_t *row);

/* Cells, from the value under key. The caller frees them. */
char *table_text_cell(json_t *row, const char *key);
char *table_count_cell(json_t *row, const char *key);
char *table_time_cell(json_t *row, const char *key);
char *table_age_cell(json_t *row, const char *key, int64_t now_seconds);
char *table_labels_cell(json_t *row, const char *key);

/* format takes a double and a unit, which is the largest that leaves a whole part. */
char *table_duration_cell(double ns, const char *format);
