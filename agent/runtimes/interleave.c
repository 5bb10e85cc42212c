#include "agent/runtimes/interleave.h"

#include "shared/perf/sample.h"

enum {
	ASSUMED_FRAME_SIZE = 64 << 10, /* of a frame whose caller is on another stack */
	ASSUMED_LAST_FRAME_SIZE = 8,   /* since the frames past a cut may hold an anchor as well */
	FAILED_SEARCHES_MAX = 8,
};

struct interleaving {
	const struct sampled_frames *frames;
	const struct frame_places *places;
	bool on_stack;
	GByteArray *callchain;
	size_t native, managed; /* the next of each kind to append */
};

static bool holds(const struct sampled_frames *frames, size_t index, uint64_t anchor)
{
	uint64_t sp = frames->native[index].sp;
	uint64_t caller = index + 1 < frames->native_count ? frames->native[index + 1].sp : 0;
	if (caller >= sp)
		return anchor >= sp && anchor < caller;
	return anchor - sp < (caller ? ASSUMED_FRAME_SIZE : ASSUMED_LAST_FRAME_SIZE);
}

void append_native_frames(GByteArray *callchain, const struct native_frame *frames, size_t count)
{
	uint8_t *out = put_space(callchain, count * sizeof(uint64_t));
	for (size_t i = 0; i < count; i++)
		store_u64(out + i * sizeof(uint64_t), frames[i].pc);
}

static void append_native(struct interleaving *state, size_t end)
{
	if (end <= state->native)
		return;
	append_native_frames(state->callchain, state->frames->native + state->native,
			     end - state->native);
	state->native = end;
}

static void append_managed(struct interleaving *state, size_t end)
{
	size_t limit = STACK_DEPTH_MAX * sizeof(uint64_t);
	for (; state->managed < end && state->callchain->len <= limit; state->managed++) {
		struct frame_places places = state->places[state->managed];
		put_bytes(state->callchain, places.addresses, places.count * sizeof(uint64_t));
	}
}

/* Whether the managed frames from first to end stand for their native frame. */
static bool replace_native(const struct interleaving *state, size_t first, size_t end, size_t index)
{
	bool claimed = false, shown = state->on_stack && index > 0;
	for (size_t i = first; i < end; i++) {
		claimed |= !(state->frames->managed[i].flags & MANAGED_CALLS_NATIVE);
		shown |= state->places[i].count > 0;
	}
	return claimed && shown;
}

/* Where the frames end that have the anchor of the first one from there on that has any. */
static size_t find_group(const struct sampled_frames *frames, size_t first, uint64_t *anchor)
{
	size_t end = first;
	*anchor = 0;
	for (size_t i = first; i < frames->managed_count; i++) {
		uint64_t own = frames->managed[i].anchor;
		if (own && *anchor && own != *anchor)
			break;
		if (own) {
			*anchor = own;
			end = i + 1;
		}
	}
	return end;
}

void interleave_frames(const struct sampled_frames *frames, const struct frame_places *places,
		       bool on_stack, GByteArray *callchain)
{
	struct interleaving state = { frames, places, on_stack, callchain };
	unsigned failed = 0;
	uint64_t anchor;
	for (size_t first = 0, end;
	     failed < FAILED_SEARCHES_MAX && (end = find_group(frames, first, &anchor)) > first;
	     first = end) {
		/* Another anchor in the native frame that came last. */
		if (state.native && holds(frames, state.native - 1, anchor)) {
			append_managed(&state, end);
			continue;
		}
		size_t index = state.native;
		while (index < frames->native_count && !holds(frames, index, anchor))
			index++;
		if (index == frames->native_count) {
			failed++; /* they go with the next frames that have a place */
			continue;
		}
		append_native(&state, index + !replace_native(&state, first, end, index));
		state.native = index + 1;
		append_managed(&state, end);
	}
	append_native(&state, frames->native_count);
	append_managed(&state, frames->managed_count);
}
