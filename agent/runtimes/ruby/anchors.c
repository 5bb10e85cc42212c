/*
 * Each call of rb_vm_exec() runs one group of frames, which ends with one that is marked as the
 * entry. So the groups pair with those calls in their order. A method written in C belongs to the
 * group of its caller.
 */
#include "agent/runtimes/ruby/anchors.h"

enum {
	OUTERMOST_FRAME_SIZE = 4096, /* at most */
};

struct pairing {
	const struct ruby_build *build;
	uint64_t bias;
	const struct native_frame *native;
	size_t native_count, next_native;
	const struct managed_frame *jit, *jit_end; /* the markers that are left */
};

static bool runs_in(const struct pairing *pairing, size_t index, struct file_symbol code)
{
	return pairing->native[index].pc - (index > 0) - pairing->bias - code.address < code.size;
}

/* The index of the first such native frame from that one on, or their number. */
static size_t find_call(const struct pairing *pairing, size_t index)
{
	while (index < pairing->native_count &&
	       !runs_in(pairing, index, pairing->build->interpreter.entry))
		index++;
	return index;
}

static size_t count_calls(const struct pairing *pairing)
{
	size_t calls = 0;
	for (size_t i = 0; (i = find_call(pairing, i)) < pairing->native_count; i++)
		calls++;
	return calls;
}

/* The sp of the outermost compiled code among these native frames, or 0. */
static uint64_t find_jit_frame(struct pairing *pairing, size_t first, size_t end)
{
	uint64_t sp = 0;
	for (size_t i = first; i < end && pairing->jit < pairing->jit_end; i++)
		if (pairing->jit->anchor == pairing->native[i].sp)
			sp = pairing->jit++->anchor;
	return sp;
}

static void set_anchors(struct managed_frame *frames, size_t count, uint64_t anchor, uint32_t flags)
{
	for (size_t i = 0; i < count; i++) {
		frames[i].anchor = anchor;
		frames[i].flags = (frames[i].flags & ~MANAGED_CALLS_NATIVE) | flags;
	}
}

/*
 * The frames take the place of the interpreter's loop, so that a sample in it counts for the Ruby
 * method. If compiled code runs, the innermost method takes the place of that.
 */
static void place_group(struct pairing *pairing, size_t call, struct managed_frame *group,
			size_t count)
{
	size_t first = pairing->next_native, callee = call > first ? call - 1 : call;
	for (size_t i = first; i < call; i++)
		if (runs_in(pairing, i, pairing->build->interpreter.loop))
			callee = i;
	bool replaces =
		callee == call || runs_in(pairing, callee, pairing->build->interpreter.loop);
	set_anchors(group, count, pairing->native[callee].sp, replaces ? 0 : MANAGED_CALLS_NATIVE);

	uint64_t jit = find_jit_frame(pairing, first, call);
	size_t innermost = 0;
	while (innermost + 1 < count && group[innermost].flags & RUBY_C_METHOD)
		innermost++;
	if (jit)
		set_anchors(group, innermost + 1, jit, 0);
	/* Compiled code stores its pc only before a call, so what is there now is stale. */
	if (jit == pairing->native[0].sp)
		group[0].position = 0;
	pairing->next_native = call + 1;
}

/* A thread or fiber may begin with a method written in C. It follows Ruby's outermost function. */
static void place_rest(const struct pairing *pairing, struct managed_frame *rest, size_t count)
{
	for (size_t i = pairing->native_count; i-- > pairing->next_native + 1;) {
		if (runs_in(pairing, i, pairing->build->text)) {
			set_anchors(rest, count, pairing->native[i - 1].sp, MANAGED_CALLS_NATIVE);
			return;
		}
	}
}

/* How many frames the first group has. 0 if there is no entry among them. */
static size_t group_size(const struct managed_frame *frames, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (frames[i].flags & MANAGED_ENTRY)
			return i + 1;
	return 0;
}

/* A native thread keeps its pointer to a context that has moved on, as between M:N threads. */
static bool is_on_stack(const struct sampled_frames *frames, uint64_t tag)
{
	if (!frames->native_count)
		return true;
	uint64_t low = frames->native[0].sp, high = frames->native[frames->native_count - 1].sp;
	return !frames->native_whole || high < low || tag - low < high - low + OUTERMOST_FRAME_SIZE;
}

/* C code pushes an entry just before it calls rb_vm_exec(), and that returns just after the pop. */
static void align_innermost(struct pairing *pairing, struct sampled_frames *frames)
{
	size_t entries = 0, calls = count_calls(pairing);
	for (size_t i = 0; i < frames->managed_count; i++)
		entries += (frames->managed[i].flags & MANAGED_ENTRY) != 0;
	if (calls == entries + 1) {
		size_t call = find_call(pairing, 0);
		find_jit_frame(pairing, 0, call);
		pairing->next_native = call + 1;
	} else if (entries == calls + 1 && frames->managed[0].flags & MANAGED_ENTRY) {
		memmove(frames->managed, frames->managed + 1,
			--frames->managed_count * sizeof(*frames->managed));
	}
}

void ruby_set_anchors(const struct ruby_build *build, uint64_t bias, struct sampled_frames *frames)
{
	struct managed_frame *managed = frames->managed;
	size_t listed = frames->managed_count, count = listed;
	while (count && managed[count - 1].flags & RUBY_JIT_FRAME)
		count--;
	struct pairing pairing = { .build = build,
				   .bias = bias,
				   .native = frames->native,
				   .native_count = frames->native_count,
				   .jit = managed + count,
				   .jit_end = managed + listed };
	bool whole = count && managed[count - 1].flags & RUBY_BASE;
	frames->managed_count =
		whole && !is_on_stack(frames, managed[count - 1].anchor) ? 0 : count - whole;
	if (whole && frames->native_whole)
		align_innermost(&pairing, frames);

	size_t left = frames->managed_count, call;
	while (left && (call = find_call(&pairing, pairing.next_native)) < frames->native_count) {
		size_t size = group_size(managed, left) ?: whole ? 0 : left;
		if (!size)
			break;
		place_group(&pairing, call, managed, size);
		managed += size;
		left -= size;
	}
	if (frames->native_whole)
		place_rest(&pairing, managed, left);
}
