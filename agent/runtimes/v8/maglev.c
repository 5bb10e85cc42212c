#include "agent/runtimes/v8/maglev.h"

#include "shared/cursor.h"
#include "shared/lower_bound.h"

enum {
	/* Deoptimization data ends in a bytecode offset, a translation and an offset for each exit.
	 */
	EXITS_AFTER_INLININGS = 4,
	EXIT_ELEMENTS = 3,
	EXITS_MAX = 1 << 16,

	SAFEPOINTS_HEAD_SIZE = 16,
	JUMP = 0xe9,
	EPILOGUE_SIZE_MAX = 32,
	/* A piece that ends in a jump back has this less the target, until that is looked up. */
	JUMPS_BACK = V8_NO_TRANSLATION - 1,
};

static void add_piece(GArray *pieces, uint32_t end, int32_t translation)
{
	g_array_append_vals(pieces, &(struct v8_maglev_piece){ end, translation }, 1);
}

static int compare_ends(const void *a, const void *b)
{
	const struct v8_maglev_piece *left = a, *right = b;
	return (left->end > right->end) - (left->end < right->end);
}

static bool ends_by(const void *item, const void *key)
{
	return ((const struct v8_maglev_piece *)item)->end <= *(const int64_t *)key;
}

static guint first_ending_after(const GArray *pieces, int64_t offset)
{
	return lower_bound(pieces, sizeof(struct v8_maglev_piece), &offset, ends_by);
}

/* Each is a piece that ends where the exit starts. */
static GArray *read_exits(const struct v8_heap *heap, const struct v8_machine_code *code)
{
	GArray *exits = g_array_new(false, false, sizeof(struct v8_maglev_piece));
	uint32_t index = heap->layout->inlining_index + EXITS_AFTER_INLININGS;
	for (; exits->len < EXITS_MAX; index += EXIT_ELEMENTS) {
		uint64_t translation = v8_machine_code_element(heap, code, index + 1);
		uint64_t offset = v8_machine_code_element(heap, code, index + 2);
		if (!offset || (int64_t)translation < 0)
			break;
		add_piece(exits, offset >> V8_SMI_SHIFT, (int32_t)(translation >> V8_SMI_SHIFT));
	}
	g_array_sort(exits, compare_ends);
	return exits;
}

static bool add_if_exit(GArray *pieces, uint32_t end, const GArray *exits, uint32_t target)
{
	guint index = first_ending_after(exits, (int64_t)target - 1);
	if (index == exits->len ||
	    g_array_index(exits, struct v8_maglev_piece, index).end != target)
		return false;
	add_piece(pieces, end, g_array_index(exits, struct v8_maglev_piece, index).translation);
	return true;
}

static uint32_t read_number(struct cursor *cursor, uint32_t size)
{
	uint64_t number = 0;
	cursor_copy(cursor, &number, size);
	return (uint32_t)number;
}

/* The table of safepoints has the return address and the exit of each call. */
static void add_calls(GArray *pieces, const struct v8_layout *layout, struct span safepoints,
		      const GArray *exits)
{
	struct cursor cursor = cursor_over(safepoints);
	cursor_span(&cursor, layout->safepoint_count);
	uint32_t count = cursor_u32(&cursor), sizes = cursor_u32(&cursor);
	cursor_span(&cursor, SAFEPOINTS_HEAD_SIZE - cursor.offset);
	bool has_exits = sizes & 1;
	uint32_t registers_size = sizes >> 1 & 7, offset_size = sizes >> 4 & 7;
	uint32_t number_size = sizes >> 7 & 7;
	for (uint32_t i = 0; has_exits && i < count && !cursor.overrun; i++) {
		uint32_t end = read_number(&cursor, offset_size);
		cursor_span(&cursor, number_size);
		add_if_exit(pieces, end, exits, read_number(&cursor, offset_size) - 1);
		cursor_span(&cursor, 1 + registers_size);
	}
}

/*
 * A check jumps to its exit. Loops and slow paths jump back. Other bytes hardly ever look like a
 * jump to such a place, so this needs no decoder.
 */
static void add_jumps(GArray *pieces, struct span code, const GArray *exits)
{
	for (uint32_t at = 1; at + 5 <= code.size; at++) {
		bool is_conditional = code.data[at - 1] == 0x0f && code.data[at] >> 4 == 8;
		if (!is_conditional && code.data[at] != JUMP)
			continue;
		uint32_t end = at + 5, target = end + load_u32(code.data + at + 1);
		if (!add_if_exit(pieces, end, exits, target) && !is_conditional && target < at)
			add_piece(pieces, end, JUMPS_BACK - (int32_t)target);
	}
}

static void add_epilogues(GArray *pieces, struct span code)
{
	static const uint8_t leave_frame[] = { 0x48, 0x8b, 0xe5, 0x5d };
	const uint8_t *end = code.data + code.size;
	for (const uint8_t *at = code.data;
	     (at = memmem(at, (size_t)(end - at), leave_frame, sizeof(leave_frame))); at++) {
		const uint8_t *last = memchr(at, 0xc3, MIN(EPILOGUE_SIZE_MAX, (size_t)(end - at)));
		if (last)
			add_piece(pieces, (uint32_t)(last + 1 - code.data), V8_NO_TRANSLATION);
	}
}

/* A loop without a check takes the place of what comes before it. */
static void follow_jumps_back(GArray *pieces)
{
	struct v8_maglev_piece *all = (void *)pieces->data;
	for (guint i = 0; i < pieces->len; i++) {
		if (all[i].translation > JUMPS_BACK)
			continue;
		guint next = first_ending_after(pieces, JUMPS_BACK - all[i].translation);
		all[i].translation = i ? all[MIN(next, i - 1)].translation : V8_NO_TRANSLATION;
	}
}

GArray *v8_maglev_pieces(const struct v8_heap *heap, const struct v8_machine_code *code)
{
	const struct v8_layout *layout = heap->layout;
	size_t size = v8_field_u32(heap, code->object, layout->code_size);
	size_t tables_size = v8_field_u32(heap, code->object, layout->code_size + sizeof(uint32_t));
	g_autofree uint8_t *bytes = memory_dup(heap->memory, code->start, size + tables_size);
	if (!bytes || !layout->operand_counts)
		return NULL;
	g_autoptr(GArray) exits = read_exits(heap, code);
	GArray *pieces = g_array_new(false, false, sizeof(struct v8_maglev_piece));
	add_calls(pieces, layout, (struct span){ bytes + size, tables_size }, exits);
	add_jumps(pieces, (struct span){ bytes, size }, exits);
	add_epilogues(pieces, (struct span){ bytes, size });
	g_array_sort(pieces, compare_ends);
	follow_jumps_back(pieces);
	return pieces;
}
