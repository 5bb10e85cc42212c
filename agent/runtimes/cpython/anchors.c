#include "agent/runtimes/cpython/anchors.h"

struct stack {
	const struct cpython_build *build;
	uint64_t bias;
	struct sampled_frames *frames;
};

static bool is_eval(const struct stack *stack, size_t index)
{
	const struct cpython_build *build = stack->build;
	uint64_t address = stack->frames->native[index].pc - (index > 0) - stack->bias;
	return address - build->eval.address < build->eval.size ||
	       address - build->eval_cold.address < build->eval_cold.size;
}

/* An interrupted interpreter may not have linked its frame yet, or have unlinked it already. */
static bool leaf_lacks_frame(const struct stack *stack)
{
	if (!stack->frames->native_count || !is_eval(stack, 0))
		return false;
	size_t calls = 0;
	for (size_t i = 0; i < stack->frames->native_count; i++)
		calls += is_eval(stack, i);
	return calls == stack->frames->managed_count + 1;
}

static void pair_in_order(const struct stack *stack)
{
	struct sampled_frames *frames = stack->frames;
	size_t next = 0;
	for (size_t i = leaf_lacks_frame(stack);
	     i < frames->native_count && next < frames->managed_count; i++)
		if (is_eval(stack, i))
			frames->managed[next++].anchor = frames->native[i].sp;
}

static void drop_retracted(struct sampled_frames *frames)
{
	for (size_t i = 0; i < frames->managed_count; i++) {
		if (frames->managed[i].flags & CPYTHON_RETRACTS) {
			frames->managed_count -= i + 1;
			memmove(frames->managed, frames->managed + i + 1,
				frames->managed_count * sizeof(*frames->managed));
			return;
		}
	}
}

/* A list that was cut ends before the anchor of its last call. That is the next native one. */
static void anchor_cut_call(const struct stack *stack)
{
	struct sampled_frames *frames = stack->frames;
	if (!frames->managed_count || frames->managed[frames->managed_count - 1].anchor)
		return;
	uint64_t inner = 0;
	for (size_t i = 0; i < frames->managed_count; i++)
		inner = frames->managed[i].anchor ?: inner;
	for (size_t i = 0; i < frames->native_count; i++) {
		if (frames->native[i].sp > inner && is_eval(stack, i)) {
			frames->managed[frames->managed_count - 1].anchor = frames->native[i].sp;
			return;
		}
	}
}

void cpython_set_anchors(const struct cpython_build *build, uint64_t bias,
			 struct sampled_frames *frames)
{
	struct stack stack = { build, bias, frames };
	if (build->layout.frames.kind == CPYTHON_FRAME_OBJECTS) {
		pair_in_order(&stack);
	} else {
		drop_retracted(frames);
		anchor_cut_call(&stack);
	}
}
