/* The headers of an HTTP answer, gathered from the lines that libcurl's header callback gets. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Zero is empty. */
struct answer_headers {
	GPtrArray *fields; /* names and values in turn */
	size_t size;
};

void answer_headers_clear(struct answer_headers *headers);

/* Whether the line starts an answer. A proxy's answer or a 100 can come before the last one. */
bool header_line_is_status(const char *line, size_t size);

/* A CURLOPT_HEADERFUNCTION. It keeps the last answer's headers, and fails past 300 KiB of them. */
size_t answer_headers_take(const char *line, size_t unit, size_t count, void *headers);

/* The value of the index-th header of that name, or NULL. */
const char *answer_headers_get(const struct answer_headers *headers, const char *name,
			       size_t index);
