#include "collector/query/exec/wait_stacks.h"

#define NO_KERNEL_NAMES                                                                            \
	"waits without the names of kernel functions mostly have wait=\"other\": record "          \
	"stacks as root or with CAP_PERFMON and CAP_SYSLOG, or import with the kernel's symbols"

/* What a stack says, whatever the state. Zero until it is read. */
struct stack_reading {
	uint32_t own_stack;
	uint16_t tracer_frames;
	uint8_t reason;
	uint8_t idle : 1, is_preempted : 1, lacks_kernel_names : 1, has_kernel_frames : 1;
};

struct cached_traits {
	bool known;
	uint8_t rank, rule, language : 7, is_named : 1;
};

/* Two threads may read one stack or frame at once; both find the same. */
struct wait_stacks {
	FrameNames *names;
	const struct dictionary *dictionary;
	_Atomic struct stack_reading *readings;
	_Atomic struct cached_traits *traits;
	atomic_bool has_warned;
};

size_t wait_stacks_memory(const struct dictionary *dictionary)
{
	return interner_count(&dictionary->stacks) * sizeof(struct stack_reading) +
	       interner_count(&dictionary->frames) * sizeof(struct cached_traits);
}

WaitStacks *wait_stacks_new(const struct dictionary *dictionary, FrameNames *names)
{
	WaitStacks *stacks = g_new0(WaitStacks, 1);

	stacks->names = names;
	stacks->dictionary = dictionary;
	stacks->readings =
		g_malloc0_n(interner_count(&dictionary->stacks), sizeof(*stacks->readings));
	stacks->traits = g_malloc0_n(interner_count(&dictionary->frames), sizeof(*stacks->traits));
	return stacks;
}

void wait_stacks_free(WaitStacks *stacks)
{
	if (!stacks)
		return;
	g_free((void *)stacks->readings);
	g_free((void *)stacks->traits);
	g_free(stacks);
}

static struct error *traits_of_leaf(WaitStacks *stacks, uint32_t stack, struct frame_traits *traits)
{
	uint32_t frame = dictionary_stack(stacks->dictionary, stack)->frame;
	struct cached_traits cached =
		atomic_load_explicit(&stacks->traits[frame], memory_order_relaxed);

	*traits =
		(struct frame_traits){ cached.rank, cached.rule, cached.language, cached.is_named };
	if (cached.known)
		return NULL;
	TRY(frame_names_traits(stacks->names, frame, traits));
	cached = (struct cached_traits){ true, traits->rank, traits->rule, traits->language,
					 traits->is_named };
	atomic_store_explicit(&stacks->traits[frame], cached, memory_order_relaxed);
	return NULL;
}

/* What the tracer calls is its own too, whatever its name. A stack keeps at least its root. */
static struct error *read_stack(WaitStacks *stacks, uint32_t stack, struct stack_reading *reading)
{
	struct wait_reader reader = { 0 };
	int own_rank = -1;

	*reading = (struct stack_reading){ stack };
	for (uint32_t depth = 1, caller; stack != EMPTY_STACK; stack = caller, depth++) {
		struct frame_traits traits;

		caller = stack_caller(stacks->dictionary, stack);
		TRY(traits_of_leaf(stacks, stack, &traits));
		wait_reader_add(&reader, traits);
		reading->has_kernel_frames |= traits.language == LANGUAGE_KERNEL;
		if (traits.rank == RANK_TRACER && depth <= UINT16_MAX) {
			reading->tracer_frames = depth - (caller == EMPTY_STACK);
			own_rank = -1;
		}
		if (traits.rank > own_rank) {
			reading->own_stack = stack;
			own_rank = traits.rank;
		}
	}
	reading->reason = wait_reader_reason(&reader);
	reading->idle = reader.idle;
	reading->is_preempted = reader.is_preempted;
	reading->lacks_kernel_names = !reader.has_kernel_names;
	return NULL;
}

static struct error *find_reading(WaitStacks *stacks, uint32_t stack, struct stack_reading *reading)
{
	*reading = atomic_load_explicit(&stacks->readings[stack], memory_order_relaxed);
	if (reading->reason != REASON_NONE)
		return NULL;
	TRY(read_stack(stacks, stack, reading));
	atomic_store_explicit(&stacks->readings[stack], *reading, memory_order_relaxed);
	return NULL;
}

struct error *wait_stack_read(FrameNames *names, uint32_t stack, enum wait_state state,
			      struct wait_meaning *meaning)
{
	WaitStacks *stacks = NULL;
	struct stack_reading reading;

	TRY(frame_names_waits(names, &stacks));
	TRY(find_reading(stacks, stack, &reading));
	*meaning = (struct wait_meaning){ reading.reason, .own_stack = reading.own_stack };
	if (state == WAIT_THROTTLED)
		meaning->reason = REASON_THROTTLED;
	else if (state == WAIT_RUNQUEUE || (state == WAIT_UNSTATED && reading.is_preempted))
		meaning->reason = REASON_RUNQUEUE;
	else
		meaning->idle = reading.idle;
	/* An agent that knows the state has the rights for stacks, and has only missed this one. */
	meaning->lacks_kernel_names = meaning->reason == REASON_OTHER &&
				      reading.lacks_kernel_names &&
				      (state == WAIT_UNSTATED || reading.has_kernel_frames);
	for (unsigned i = 0; i < reading.tracer_frames; i++)
		stack = stack_caller(stacks->dictionary, stack);
	meaning->shown_stack = stack;
	return NULL;
}

struct error *wait_stack_classify(FrameNames *names, uint32_t stack, enum wait_state state,
				  struct wait_meaning *meaning)
{
	WaitStacks *stacks = NULL;

	TRY(wait_stack_read(names, stack, state, meaning));
	if (!meaning->lacks_kernel_names)
		return NULL;
	TRY(frame_names_waits(names, &stacks));
	if (!stacks->has_warned && !atomic_exchange(&stacks->has_warned, true))
		frame_names_warn(names, NO_KERNEL_NAMES);
	return NULL;
}

struct error *wait_stack_function(FrameNames *names, uint32_t stack, uint32_t *location)
{
	WaitStacks *stacks = NULL;
	struct stack_reading reading;
	struct location_chain chain;

	TRY(frame_names_waits(names, &stacks));
	TRY(find_reading(stacks, stack, &reading));
	TRY(frame_names_lookup_in_wait(
		names, dictionary_stack(stacks->dictionary, reading.own_stack)->frame, false,
		&chain));
	*location = chain.locations[chain.own];
	return NULL;
}
