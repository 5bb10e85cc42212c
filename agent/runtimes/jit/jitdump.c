#include "agent/runtimes/jit/jitdump.h"

#include "shared/cursor.h"

#define MAGIC UINT32_C(0x4a695444)

enum {
	VERSION_MAX = 2,
	FLAG_ARCH_TIMESTAMP = 1,
	CODE_LOAD = 0,
	CODE_MOVE = 1,
};

static struct error *parse_header(struct jitdump *dump, struct span input, size_t *size)
{
	struct cursor fields = cursor_over(input);
	uint32_t magic = cursor_u32(&fields);
	fields.swapped = magic != MAGIC;
	uint32_t version = cursor_u32(&fields);
	uint32_t total = cursor_u32(&fields);
	/* The machine, padding, the pid and a time, whose clock differs among runtimes. */
	cursor_span(&fields, 3 * sizeof(uint32_t) + sizeof(uint64_t));
	uint64_t flags = cursor_u64(&fields);
	if (fields.overrun)
		return NULL;
	if ((fields.swapped && magic != GUINT32_SWAP_LE_BE(MAGIC)) || total < fields.offset)
		return error_new(ERROR_INVALID, "it has no jitdump header");
	if (version > VERSION_MAX || flags & ~(uint64_t)FLAG_ARCH_TIMESTAMP)
		return error_new(ERROR_INVALID, "its version or flags are newer than the agent");
	*dump = (struct jitdump){ true, fields.swapped, flags & FLAG_ARCH_TIMESTAMP };
	*size = total;
	return NULL;
}

/* Each leaves fields overrun if more is needed. Both start after the pid, tid and vma. */
static void parse_load(struct cursor *fields, struct code_event *event)
{
	uint64_t start = cursor_u64(fields);
	event->code.range = code_range_of(start, cursor_u64(fields));
	cursor_u64(fields); /* the index */

	struct span name = cursor_span(fields, MIN(cursor_left(fields), CODE_NAME_MAX));
	const uint8_t *end = name.size ? memchr(name.data, 0, name.size) : NULL;
	if (end)
		name.size = (size_t)(end - name.data);
	else if (name.size < CODE_NAME_MAX)
		fields->overrun = true;
	if (name.size)
		code_set_name(&event->code, fields->input, name);
}

static void parse_move(struct cursor *fields, struct code_event *event)
{
	event->moved = true;
	event->old_start = cursor_u64(fields);
	uint64_t start = cursor_u64(fields);
	event->code.range = code_range_of(start, cursor_u64(fields));
}

struct error *jitdump_parse(struct jitdump *dump, struct span input, struct code_event *event,
			    size_t *size)
{
	*event = (struct code_event){ 0 };
	*size = 0;
	if (!dump->has_header)
		return parse_header(dump, input, size);

	struct cursor fields = { .input = input, .swapped = dump->swapped };
	uint32_t type = cursor_u32(&fields);
	uint32_t total = cursor_u32(&fields);
	event->stamp = cursor_u64(&fields);
	if (fields.overrun)
		return NULL;
	if (total < fields.offset)
		return error_new(ERROR_INVALID, "a record claims a size of %u bytes", total);

	fields.input.size = MIN(input.size, total);
	if (type == CODE_LOAD || type == CODE_MOVE) {
		cursor_span(&fields, 2 * sizeof(uint32_t) + sizeof(uint64_t));
		(type == CODE_LOAD ? parse_load : parse_move)(&fields, event);
	}
	if (!fields.overrun)
		*size = total;
	else if (total <= input.size)
		return error_new(ERROR_INVALID, "a record is too short for its fields");
	return NULL;
}

uint32_t jitdump_marker_pid(const char *path)
{
	const char *name = strrchr(path, '/');
	if (!name || !g_str_has_prefix(name, "/jit-"))
		return 0;
	const char *number = name + strlen("/jit-");
	const char *ending = number + strspn(number, G_CSET_DIGITS);
	bool is_dump = g_str_equal(ending, ".dump") || g_str_equal(ending, ".dump (deleted)");
	return is_dump ? g_ascii_strtoull(number, NULL, 10) : 0;
}
