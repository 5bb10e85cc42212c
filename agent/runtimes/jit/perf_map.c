#include "agent/runtimes/jit/perf_map.h"

#include "shared/cursor.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
	LINE_START_MAX = 2 * CODE_NAME_MAX
};

/* 0 at the end. */
static char peek(const struct cursor *line)
{
	return (char)(cursor_left(line) ? line->input.data[line->offset] : 0);
}

static bool skip_text(struct cursor *line, const char *text)
{
	struct cursor ahead = *line;
	size_t size = strlen(text);
	if (!span_equal(cursor_span(&ahead, size), (struct span){ (const uint8_t *)text, size }))
		return false;
	*line = ahead;
	return true;
}

/* Reads a number and the spaces that must follow it. */
static bool take_hex(struct cursor *line, uint64_t *number)
{
	if (!skip_text(line, "0x"))
		skip_text(line, "0X");
	bool any = false;
	for (*number = 0; g_ascii_isxdigit(peek(line)) && !(*number >> 60); any = true)
		*number = *number << 4 | g_ascii_xdigit_value((char)cursor_u8(line));
	if (!any || !g_ascii_isspace(peek(line)))
		return false;
	while (g_ascii_isspace(peek(line)))
		cursor_u8(line);
	return true;
}

static void parse_line(struct span text, struct code_event *event)
{
	struct cursor line = cursor_over(text);
	skip_text(&line, BYTE_ORDER_MARK);
	while (g_ascii_isspace(peek(&line)))
		cursor_u8(&line);
	uint64_t start, size;
	if (!take_hex(&line, &start) || !take_hex(&line, &size))
		return;

	struct span name = cursor_rest(&line);
	while (name.size && g_ascii_isspace(name.data[name.size - 1]))
		name.size--;
	event->code.range = code_range_of(start, size);
	if (name.size)
		code_set_name(&event->code, text, name);
}

size_t perf_map_parse(struct perf_map *map, struct span input, bool at_end,
		      struct code_event *event)
{
	*event = (struct code_event){ 0 };
	/* A file that is emptied under its writer goes on after a hole. */
	size_t zeros = 0;
	while (zeros < input.size && input.data[zeros] == 0)
		zeros++;
	if (zeros || !input.size)
		return zeros;

	const uint8_t *newline = memchr(input.data, '\n', input.size);
	size_t size = newline ? (size_t)(newline - input.data) : input.size;
	if (!newline && !at_end && size < LINE_START_MAX)
		return 0;
	if (!map->in_long_line)
		parse_line((struct span){ input.data, MIN(size, LINE_START_MAX) }, event);
	map->in_long_line = !newline;
	return size + (newline != NULL);
}
