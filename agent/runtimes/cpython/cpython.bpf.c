/* Lists the Python frames of the sampled thread, from the innermost on. */
#include "agent/bpf/walk.bpf.h"

#define CPYTHON_READ(reader, out, size, address) user_read(out, size, address)
#include "agent/runtimes/cpython/fingerprint.h"

enum {
	OWNED_BY_INTERPRETER = 3, /* this owner and higher ones mark an entry frame */
	CODE_TAG_BITS = 7,
	COPIES_ENTRIES = 8, /* in _PyCodeArray */
	KNOWN_CODES = 8,
};

/* It serves one walk only, since by the next other code may have the address. */
struct known_code {
	__u64 address, check, module_file;
};

struct state {
	__u64 frame, cframe;
	bool in_first_call;    /* of the interpreter, in a version that has _PyCFrame */
	__u64 steps, waypoint; /* Brent's test for a cycle */
	/* The last frame that was read. From 3.12 it is held until its caller gives its anchor. */
	struct managed_frame last;
	bool holds_last;
	struct fingerprint print;
	__u64 code, instruction; /* of the frame that was read last */
	__u32 copy;
	__u8 entry;
	struct known_code known[KNOWN_CODES];
};

_Static_assert(sizeof(struct state) <= RUNTIME_STATE_WORDS * sizeof(__u64), "too much state");

/*
 * The bytes from this address to the end of their word. A read costs the same for a whole window,
 * and from 3.11 a thread's frames lie side by side, so most fields need none.
 */
static __always_inline __u64 field(struct walk *walk, __u64 address)
{
	return stack_word(walk, address & ~7ULL) >> address % 8 * 8;
}

/* Moves to the next outer _PyCFrame and its innermost frame. The link follows the frame. */
static __always_inline void leave_cframe(struct walk *walk, struct state *state,
					 const struct cpython_frame_layout *layout)
{
	state->cframe = field(walk, state->cframe + layout->cframe_frame + sizeof(__u64));
	state->frame = field(walk, state->cframe + layout->cframe_frame);
	state->in_first_call = false;
}

/* The key holds a thread's state whether or not the thread has the GIL. */
static __always_inline bool runtime_begin(struct walk *walk, const void *untyped)
{
	const struct cpython_config *config = untyped;
	const struct cpython_frame_layout *layout = &config->layout;
	struct state *state = (struct state *)walk->own;
	__u64 pthread = walk->thread_pointer + config->slot.pthread;
	__u64 table = user_u64(pthread + config->slot.table);
	__u64 thread = table ? user_u64(table + config->slot.value) : 0;
	if (!thread || field(walk, thread + layout->thread_id) != pthread)
		return false;

	state->frame = state->cframe = field(walk, thread + layout->current);
	if (layout->has_cframe)
		state->frame = field(walk, state->cframe + layout->cframe_frame);
	state->in_first_call = layout->has_cframe;
	state->holds_last = false;
	state->print.file = state->steps = state->waypoint = 0;
	for (int i = 0; i < KNOWN_CODES; i++)
		state->known[i].address = 0;
	if (!state->frame && layout->has_cframe)
		leave_cframe(walk, state, layout);
	return state->frame;
}

static __always_inline __u32 find_position(const struct state *state,
					   const struct cpython_frame_layout *layout, __u64 code)
{
	__u64 instruction = state->instruction;
	if (layout->kind == CPYTHON_FRAME_OBJECTS)
		return (__s32)instruction < 0 ? CPYTHON_NOT_STARTED
					      : instruction * layout->lasti_unit;
	__u64 start = code + layout->bytecode;
	if (state->copy)
		start = user_u64(user_u64(code + layout->copies) + COPIES_ENTRIES +
				 state->copy * sizeof(__u64));
	return instruction < start ? CPYTHON_NOT_STARTED : instruction - start;
}

/* Fills in a code that has only its address. */
__noinline int cpython_fingerprint(struct walk *walk, const struct cpython_frame_layout *layout,
				   struct known_code *code)
{
	if (!walk || !layout || !code)
		return 0;
	struct fingerprint *print = &((struct state *)walk->own)->print;
	/* Code in a page that is swapped out keeps its place in the stack, without a name. */
	if (!fingerprint_code(0, layout, code->address, print))
		print->check = print->module_file = 0;
	code->check = print->check;
	code->module_file = print->module_file;
	return 0;
}

/* Makes last from the frame that was read. */
static __always_inline void describe(struct walk *walk, struct state *state,
				     const struct cpython_frame_layout *layout)
{
	__u64 address = state->code;
	struct known_code *code =
		&state->known[opaque(address * 0x9e3779b97f4a7c15 >> 40) % KNOWN_CODES];
	if (code->address != address) {
		code->address = address;
		cpython_fingerprint(walk, layout, code);
	}
	state->last = (struct managed_frame){ .code = address,
					      .check = code->check,
					      .detail = code->module_file,
					      .position = find_position(state, layout, address) };
}

static __always_inline void add_held(struct walk *walk, struct state *state, __u64 anchor)
{
	if (!state->holds_last)
		return;
	state->holds_last = false;
	state->last.anchor = anchor;
	state->last.flags = anchor ? MANAGED_ENTRY : 0;
	add_managed_frame(walk, &state->last);
}

/*
 * 3.11 and 3.12 publish a _PyCFrame before they fill it, and 3.12 may unlink a generator before it
 * returns to the caller. So the frames of the innermost call count only if they lead to the next.
 */
static __always_inline bool retract(struct walk *walk, struct state *state)
{
	state->last = (struct managed_frame){ .flags = CPYTHON_RETRACTS };
	add_managed_frame(walk, &state->last);
	state->holds_last = false;
	state->waypoint = 0;
	return state->frame;
}

static __always_inline bool give_up(struct walk *walk, struct state *state,
				    const struct cpython_frame_layout *layout)
{
	walk->managed_cut = true;
	if (!state->in_first_call) {
		add_held(walk, state, 0);
		return false;
	}
	leave_cframe(walk, state, layout);
	return retract(walk, state);
}

/* The frame that was read last is the outermost of a call of the interpreter. */
static __always_inline bool end_call(struct walk *walk, struct state *state,
				     const struct cpython_frame_layout *layout, __u64 anchor)
{
	if (state->in_first_call || layout->kind == CPYTHON_CFRAMES) {
		__u64 caller = state->frame;
		bool is_first = state->in_first_call;
		leave_cframe(walk, state, layout);
		if (is_first && caller != state->frame)
			return retract(walk, state);
	}
	add_held(walk, state, anchor);
	return state->frame;
}

/* Reads the fields from the last to the first, as callers lie lower, so the window moves one way.
 */
static __always_inline bool read_frame(struct walk *walk, struct state *state,
				       const struct cpython_frame_layout *layout)
{
	__u64 frame = state->frame, steps = ++state->steps;
	if (!frame || frame == state->waypoint)
		return false;
	if (!(steps & (steps - 1)))
		state->waypoint = frame;
	state->entry = layout->entry ? field(walk, frame + layout->entry) : 0;
	state->copy = layout->copies ? field(walk, frame + layout->copy_index) : 0;
	state->instruction = field(walk, frame + layout->instruction);
	state->frame = field(walk, frame + layout->previous);
	state->code = field(walk, frame + layout->code) & ~(__u64)CODE_TAG_BITS;
	return true;
}

static __always_inline bool runtime_next(struct walk *walk, const void *untyped)
{
	const struct cpython_frame_layout *layout =
		&((const struct cpython_config *)untyped)->layout;
	struct state *state = (struct state *)walk->own;
	__u64 frame = state->frame;
	if (!read_frame(walk, state, layout))
		return give_up(walk, state, layout);
	if (layout->kind == CPYTHON_ENTRY_FRAMES && state->entry >= OWNED_BY_INTERPRETER)
		return end_call(walk, state, layout, frame);

	add_held(walk, state, 0);
	if (!state->code)
		return give_up(walk, state, layout);
	describe(walk, state, layout);
	state->holds_last = true;
	if (layout->kind == CPYTHON_FRAME_OBJECTS)
		return end_call(walk, state, layout, 0);
	if (layout->kind == CPYTHON_CFRAMES && state->entry)
		return end_call(walk, state, layout, state->cframe);
	return true;
}

#define RUNTIME_LISTS_FRAMES
#define OUTSIDE_NAME cpython_walk_outside
#include "agent/bpf/program.bpf.h"
