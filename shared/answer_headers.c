#include "shared/answer_headers.h"

#define STATUS_PREFIX "HTTP/"

enum {
	HEADERS_MAX_SIZE = 300 << 10,
};

void answer_headers_clear(struct answer_headers *headers)
{
	g_clear_pointer(&headers->fields, g_ptr_array_unref);
	headers->size = 0;
}

bool header_line_is_status(const char *line, size_t size)
{
	return size >= strlen(STATUS_PREFIX) &&
	       memcmp(line, STATUS_PREFIX, strlen(STATUS_PREFIX)) == 0;
}

size_t answer_headers_take(const char *line, size_t unit, size_t count, void *context)
{
	struct answer_headers *headers = context;
	size_t size = unit * count;
	if (header_line_is_status(line, size)) {
		answer_headers_clear(headers);
		return size;
	}
	headers->size += size;
	if (headers->size > HEADERS_MAX_SIZE)
		return 0;
	const char *colon = memchr(line, ':', size);
	if (!colon)
		return size;
	if (!headers->fields)
		headers->fields = g_ptr_array_new_with_free_func(g_free);
	char *value = g_strndup(colon + 1, line + size - (colon + 1));
	g_ptr_array_add(headers->fields, g_strndup(line, colon - line));
	g_ptr_array_add(headers->fields, g_strstrip(value));
	return size;
}

const char *answer_headers_get(const struct answer_headers *headers, const char *name, size_t index)
{
	for (guint i = 0; headers->fields && i < headers->fields->len; i += 2) {
		if (g_ascii_strcasecmp(headers->fields->pdata[i], name) == 0 && index-- == 0)
			return headers->fields->pdata[i + 1];
	}
	return NULL;
}
