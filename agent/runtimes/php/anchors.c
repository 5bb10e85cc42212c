/*
 * PHP's frames hold no address on the native stack. But each call of the interpreter runs one
 * group of them, which ends with an entry frame, so the two stacks are paired by counting.
 */
#include "agent/runtimes/php/anchors.h"

enum native_kind {
	NATIVE_OTHER = 1 << 0,
	NATIVE_INTERPRETER = 1 << 1,
	NATIVE_CALL_FUNCTION = 1 << 2,
	NATIVE_OTHER_CALLER = 1 << 3,
	NATIVE_CALLER = NATIVE_CALL_FUNCTION | NATIVE_OTHER_CALLER, /* of the interpreter */
};

struct pairing {
	const struct php_build *build;
	uint64_t bias;
	struct sampled_frames *frames;
	const struct managed_frame *jit_marks;
	size_t jit_mark_count;
	bool lacks_jit_marks; /* as when a frame pointer led out of compiled code */
};

static bool contains(struct file_symbol function, uint64_t address)
{
	return address - function.address < function.size;
}

static int compare_with_anchor(const void *key, const void *item)
{
	uint64_t sp = *(const uint64_t *)key, anchor = ((const struct managed_frame *)item)->anchor;
	return (sp > anchor) - (sp < anchor);
}

static enum native_kind known_kind(const struct pairing *pairing, size_t index)
{
	const struct php_build *build = pairing->build;
	const struct native_frame *frame = &pairing->frames->native[index];
	uint64_t address = frame->pc - pairing->bias - (index > 0);
	if (contains(build->interpreter, address) || contains(build->cold_interpreter, address) ||
	    bsearch(&frame->sp, pairing->jit_marks, pairing->jit_mark_count,
		    sizeof(*pairing->jit_marks), compare_with_anchor))
		return NATIVE_INTERPRETER;
	if (contains(build->call_function, address))
		return NATIVE_CALL_FUNCTION;
	return contains(build->resume_generator, address) ||
			       contains(build->execute_script, address)
		       ? NATIVE_OTHER_CALLER
		       : NATIVE_OTHER;
}

static enum native_kind kind_of(const struct pairing *pairing, size_t index)
{
	/* PHP's own code lies below its variables. */
	const struct sampled_frames *frames = pairing->frames;
	if (pairing->lacks_jit_marks && index + 1 < frames->native_count &&
	    frames->native[index].pc - pairing->bias > pairing->build->globals &&
	    known_kind(pairing, index + 1) & NATIVE_CALLER)
		return NATIVE_INTERPRETER;
	return known_kind(pairing, index);
}

static bool is_kind(const struct pairing *pairing, size_t index, unsigned kinds)
{
	return index < pairing->frames->native_count && kind_of(pairing, index) & kinds;
}

/* The first native frame of these kinds from index on, or one past the last. */
static size_t find_kind(const struct pairing *pairing, size_t index, unsigned kinds)
{
	while (index < pairing->frames->native_count && !is_kind(pairing, index, kinds))
		index++;
	return index;
}

static bool ends_group(const struct managed_frame *frame)
{
	return (frame->flags & (MANAGED_ENTRY | MANAGED_CALLS_NATIVE)) == MANAGED_ENTRY;
}

/* A running generator's group takes in those that delegate to it. */
static void order_generators(struct sampled_frames *frames)
{
	struct managed_frame *all = frames->managed;
	for (size_t first = 0, end; first < frames->managed_count; first = end + 1) {
		for (end = first; end < frames->managed_count && all[end].flags & PHP_DELEGATING;)
			end++;
		if (end == first)
			continue;
		for (size_t low = first, high = end - 1; low < high; low++, high--) {
			struct managed_frame outer = all[low];
			all[low] = all[high];
			all[high] = outer;
		}
		if (first && ends_group(&all[first - 1])) {
			all[first - 1].flags &= ~MANAGED_ENTRY;
			all[end - 1].flags |= MANAGED_ENTRY;
		}
	}
}

/* The frames from a fiber's bottom on run on another native stack. */
static size_t count_on_this_stack(const struct sampled_frames *frames)
{
	size_t count = 0;
	while (count < frames->managed_count && !(frames->managed[count].flags & PHP_FIBER_BOTTOM))
		count++;
	return count;
}

/* The calls of the interpreter, less the groups. */
static long count_surplus(const struct pairing *pairing, size_t count)
{
	long surplus = 0;
	for (size_t i = 0; i < pairing->frames->native_count; i++)
		surplus += is_kind(pairing, i, NATIVE_INTERPRETER);
	for (size_t i = 0; i < count; i++)
		surplus -= ends_group(&pairing->frames->managed[i]);
	return surplus;
}

/* C sets a frame up before it calls the interpreter. Gives the length of such a group, or 0. */
static size_t count_not_running(const struct pairing *pairing, size_t count)
{
	const struct managed_frame *all = pairing->frames->managed;
	size_t length = 1;
	while (length < count && all[length].flags & PHP_DELEGATING)
		length++;
	size_t first = find_kind(pairing, 0, NATIVE_INTERPRETER | NATIVE_CALLER);
	return count && ends_group(&all[length - 1]) && is_kind(pairing, first, NATIVE_CALLER)
		       ? length
		       : 0;
}

/* The same for an internal function. */
static bool is_idle_internal_callback(const struct pairing *pairing, size_t count)
{
	const struct managed_frame *innermost = pairing->frames->managed;
	return count && innermost->flags & MANAGED_ENTRY && !ends_group(innermost) &&
	       is_kind(pairing, 0, NATIVE_CALL_FUNCTION);
}

/* Each gives the native frame to go on from. */
static size_t anchor_group(const struct pairing *pairing, struct managed_frame *entry, size_t from)
{
	size_t index = find_kind(pairing, from, NATIVE_INTERPRETER);
	if (index < pairing->frames->native_count)
		entry->anchor = pairing->frames->native[index].sp;
	return index + 1 + is_kind(pairing, index + 1, NATIVE_CALLER);
}

static size_t anchor_internal_callback(const struct pairing *pairing, struct managed_frame *frame,
				       size_t from)
{
	size_t index = find_kind(pairing, from, NATIVE_INTERPRETER | NATIVE_CALL_FUNCTION);
	if (!is_kind(pairing, index, NATIVE_CALL_FUNCTION))
		return index;
	frame->anchor = pairing->frames->native[index - (index > from)].sp;
	return index + 1;
}

static void drop_frames(struct sampled_frames *frames, size_t innermost)
{
	size_t kept = 0;
	for (size_t i = innermost; i < frames->managed_count; i++)
		if (!(frames->managed[i].flags & PHP_FIBER_BOTTOM))
			frames->managed[kept++] = frames->managed[i];
	frames->managed_count = kept;
}

void php_set_anchors(const struct php_build *build, uint64_t bias, bool is_cut,
		     struct sampled_frames *frames)
{
	size_t listed = frames->managed_count;
	if (!listed)
		return;
	while (frames->managed_count &&
	       frames->managed[frames->managed_count - 1].flags & PHP_JIT_CODE)
		frames->managed_count--;
	struct pairing pairing = { build, bias, frames, frames->managed + frames->managed_count,
				   listed - frames->managed_count };
	order_generators(frames);

	size_t count = count_on_this_stack(frames), native = 0;
	long surplus = count_surplus(&pairing, count);
	if (surplus < 0) {
		struct pairing guess = pairing;
		guess.lacks_jit_marks = true;
		pairing.lacks_jit_marks = count_surplus(&guess, count) == 0;
		surplus = pairing.lacks_jit_marks ? 0 : surplus;
	}
	size_t dropped = surplus == -1 ? count_not_running(&pairing, count)
				       : is_idle_internal_callback(&pairing, count);
	/* The interpreter pops its last frame before it returns. */
	for (; surplus > 0 && !is_cut; surplus--)
		native = find_kind(&pairing, native, NATIVE_INTERPRETER) + 1;

	for (size_t i = dropped; i < count; i++) {
		struct managed_frame *frame = &frames->managed[i];
		if (ends_group(frame))
			native = anchor_group(&pairing, frame, native);
		else if (frame->flags & MANAGED_ENTRY)
			native = anchor_internal_callback(&pairing, frame, native);
	}
	drop_frames(frames, dropped);
}
