/* The parts of a walk, each after a byte with its size in words, and the frames that they give. */
#include "agent/runtimes/interleave.h"
#include "agent/walk/parts.h"

static void check_frames(const struct kernel_stack *stack, bool on_stack)
{
	struct sampled_frames frames = { (const struct native_frame *)stack->native->data,
					 stack->native->len, stack->whole,
					 (struct managed_frame *)stack->managed->data,
					 stack->managed->len };
	g_autofree struct frame_places *places =
		g_new(struct frame_places, frames.managed_count + 1);
	const uint64_t mark = UINT64_MAX; /* no native frame has a top byte */
	for (size_t i = 0; i < frames.managed_count; i++)
		places[i] = (struct frame_places){ &mark, 1 };
	g_autoptr(GByteArray) chain = g_byte_array_new();
	interleave_frames(&frames, places, on_stack, chain);

	size_t depth = chain->len / sizeof(uint64_t), managed = 0;
	for (size_t i = 0; i < depth; i++)
		managed += load_u64(chain->data + i * sizeof(uint64_t)) == mark;
	g_assert(managed == frames.managed_count || depth > STACK_DEPTH_MAX);
	g_assert(depth - managed <= frames.native_count);
	g_assert(depth >= frames.native_count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(Parts) parts = parts_new();
	const struct event event = { 0 };
	struct cursor cursor = cursor_over((struct span){ data, size });
	while (cursor_left(&cursor) && !cursor.overrun) {
		struct part_header header = { .count = cursor_u8(&cursor) };
		header.flags = cursor_u8(&cursor);
		header.index = header.flags >> 6;
		g_autoptr(GByteArray) part = g_byte_array_new();
		put_bytes(part, &header, sizeof(header));
		put_span(part, cursor_array(&cursor, header.count, sizeof(uint64_t)));
		parts_add(parts, 0, 0, span_of_array(part));
		const struct kernel_stack *stack = parts_find(parts, &(struct sample){ &event }, 0);
		if (stack)
			check_frames(stack, header.flags & 1 << 5);
	}
	return 0;
}
