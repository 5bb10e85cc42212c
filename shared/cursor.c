#include "shared/cursor.h"

const char *cursor_string(struct cursor *cursor)
{
	size_t left = cursor_left(cursor);
	const uint8_t *start = left ? cursor->input.data + cursor->offset : NULL;
	const uint8_t *end = start ? memchr(start, 0, left) : NULL;

	if (!end) {
		cursor->overrun = true;
		return "";
	}
	cursor->offset += (size_t)(end - start) + 1;
	return (const char *)start;
}

struct error *cursor_overrun_error(const struct cursor *cursor, const char *what)
{
	return error_new(ERROR_INVALID,
			 "%s is cut short: the field at byte %zu passes its %zu bytes", what,
			 cursor->offset, cursor->input.size);
}
