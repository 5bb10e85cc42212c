#include "agent/walk/walker.h"

#include "agent/runtimes/interleave.h"
#include "agent/walk/parts.h"
#include "agent/walk/publisher.h"
#include "shared/json.h"
#include "shared/perf/stack_cut.h"
#include "shared/symbols/source_module.h"

enum {
	/* Each walk that misses a rule has it published for the next. */
	OUTSIDE_ATTEMPTS = 4
};

struct walker {
	WalkPrograms *programs;
	Parts *parts, *outside_parts;
	Publisher *publisher;
	FrameCache *frames;
	GByteArray *callchain;
	uint64_t walked, finished_from_copy;
};

/* What a sample says itself. */
struct user_registers {
	uint64_t abi, sp, ip;
};

Walker *walker_new(WalkPrograms *programs, struct code_opener opener, SourceNames *names)
{
	Walker *walker = g_new(Walker, 1);
	*walker = (Walker){ programs,
			    parts_new(),
			    parts_new(),
			    publisher_new(programs, opener),
			    frame_cache_new(names),
			    g_byte_array_new() };
	return walker;
}

void walker_free(Walker *walker)
{
	if (!walker)
		return;
	frame_cache_free(walker->frames);
	publisher_free(walker->publisher);
	parts_free(walker->parts);
	parts_free(walker->outside_parts);
	g_byte_array_unref(walker->callchain);
	g_free(walker);
}

void walker_start_stream(Walker *walker)
{
	publisher_start_stream(walker->publisher);
	frame_cache_clear(walker->frames);
}

void walker_take_part(Walker *walker, uint32_t cpu, uint32_t tid, struct span part)
{
	parts_add(walker->parts, cpu, tid, part);
}

void walker_note_loss(Walker *walker, uint32_t cpu)
{
	parts_forget(walker->parts, cpu);
}

void walker_note_mapping(Walker *walker, const struct mmap_record *mmap)
{
	publisher_note_mapping(walker->publisher, mmap);
}

void walker_note_fork(Walker *walker, const struct process *parent)
{
	publisher_note_fork(walker->publisher, parent);
}

static struct native_frames native_frames_of(const struct kernel_stack *stack)
{
	return (struct native_frames){ (const struct native_frame *)stack->native->data,
				       stack->native->len };
}

/* The kernel numbers a 32-bit process's registers as it does any other's. */
static struct registers read_registers(const struct kernel_stack *stack,
				       const struct architecture *architecture)
{
	const struct architecture *host = architecture_native();
	uint64_t word_mask = UINT64_MAX >> (64 - 8 * architecture->word_size);
	struct registers registers = { 0 };
	for (uint64_t bits = architecture->perf_mask; bits; bits &= bits - 1) {
		unsigned bit = __builtin_ctzll(bits), number = architecture->from_perf[bit];
		uint64_t value = stack->registers[host->from_perf[bit]] & word_mask;
		if (stack->frame_flags & FRAME_INTERRUPTED ||
		    !(architecture->callee_saved >> number & 1) || number == architecture->fp ||
		    (number == architecture->base && value))
			registers_set(&registers, number, value);
	}
	return registers;
}

/* Returns the cause, should the stack stay cut. */
static enum cut_cause finish_from_copy(Walker *walker, const struct process *process, uint64_t time,
				       const struct architecture *architecture,
				       struct kernel_stack *stack)
{
	struct unwind_start start = {
		.architecture = architecture,
		.registers = read_registers(stack, architecture),
		.interrupted = stack->frame_flags & FRAME_INTERRUPTED,
		.from_pointer = stack->frame_flags & FRAME_FROM_POINTER,
		.has_callees = stack->native->len > 0,
		.pointer_chain = { (const uint8_t *)stack->pointer_chain->data,
				   stack->pointer_chain->len * sizeof(uint64_t) },
	};
	uint64_t sp = start.registers.values[architecture->sp];
	start.stack = (struct stack_copy){ sp - sp % sizeof(uint64_t), stack->copy,
					   architecture->word_size };
	struct unwound rest =
		unwinder_continue(publisher_unwinder(walker->publisher), process, time, &start);
	for (size_t i = 0; i < rest.count; i++) {
		struct native_frame frame = { rest.pcs[i], rest.sps[i] };
		g_array_append_val(stack->native, frame);
	}
	stack->whole = rest.whole;
	walker->finished_from_copy++;
	return rest.cause == CUT_COPY_FULL && !stack->rationed ? CUT_WALK_COPY_FULL : rest.cause;
}

static void put_interleaved(Walker *walker, const struct process *process, Attachment *attachment,
			    struct kernel_stack *stack)
{
	const struct runtime *runtime = attachment->build->runtime;
	struct native_frames native = native_frames_of(stack);
	struct sampled_frames frames = { native.at, native.count, stack->whole,
					 (struct managed_frame *)stack->managed->data,
					 stack->managed->len };
	if (runtime->anchor)
		runtime->anchor(attachment->instance, &frames);
	const struct frame_places *places = frame_cache_find(walker->frames, attachment, process,
							     frames.managed, frames.managed_count);
	interleave_frames(&frames, places, runtime->unwinds, walker->callchain);
}

static enum cut_cause cause_of_native_cut(const struct kernel_stack *stack, bool is_right)
{
	if (!is_right)
		return CUT_WALK_PENDING;
	return stack->native->len >= WALK_FRAMES_MAX ? CUT_TOO_DEEP : CUT_BAD_STEP;
}

/* Returns whether they are whole, and otherwise sets *cause. */
static bool put_frames(Walker *walker, const struct process *process, uint64_t time, uint64_t abi,
		       struct kernel_stack *stack, enum cut_cause *cause)
{
	const struct architecture *architecture =
		architecture_of_process(architecture_native(), abi);
	struct native_frames frames = native_frames_of(stack);
	struct checked_walk checked =
		publisher_check(walker->publisher, process, stack->space, &frames);
	g_autoptr(Attachment) attachment = checked.attachment;
	/* The sample's own registers are right whatever the space said. */
	bool goes_on = stack->has_copy && architecture && (checked.right || !stack->native->len);
	size_t walked = g_array_set_size(stack->native, frames.count)->len;
	stack->whole &= checked.right;
	*cause = goes_on ? finish_from_copy(walker, process, time, architecture, stack)
			 : cause_of_native_cut(stack, checked.right);

	struct finished_walk walk = {
		stack->space, time, native_frames_of(stack), stack->has_copy || !checked.right,
		!stack->whole && (*cause == CUT_WALK_COPY_FULL || *cause == CUT_COPY_FULL)
	};
	if (abi == PERF_SAMPLE_REGS_ABI_64)
		publisher_follow(walker->publisher, process, &walk);
	if (attachment && stack->managed->len)
		put_interleaved(walker, process, attachment, stack);
	else
		append_native_frames(walker->callchain, walk.frames.at, walk.frames.count);
	/* Managed frames on the native stack are found only as far as the kernel got. */
	bool all_listed = attachment && !(goes_on && attachment->build->runtime->unwinds);
	if (!all_listed &&
	    publisher_meets_runtime(walker->publisher, process, &walk, attachment ? walked : 0))
		*cause = CUT_WALK_PENDING;
	else if (stack->managed_cut)
		*cause = stack->managed->len >= MANAGED_FRAMES_MAX ? CUT_TOO_DEEP : CUT_RUNTIME;
	else
		return stack->whole;
	return false;
}

static struct user_registers read_own_registers(const struct sample *sample, uint64_t mask)
{
	const struct architecture *host = architecture_native();
	struct cursor cursor = cursor_over(sample->user_regs);
	struct user_registers own = { cursor_u64(&cursor) };
	for (; mask; mask &= mask - 1) {
		uint64_t value = cursor_u64(&cursor);
		unsigned number = host->from_perf[__builtin_ctzll(mask)];
		own.sp = number == host->sp ? value : own.sp;
		own.ip = number == host->pc ? value : own.ip;
	}
	return own;
}

/* stack is NULL if it was lost. */
static void add_stack(Walker *walker, const struct process *process, struct sample *sample,
		      struct user_registers own, struct kernel_stack *stack)
{
	GByteArray *callchain = g_byte_array_set_size(walker->callchain, 0);
	/* An event that copies stacks also has the user frames that frame pointers gave. */
	put_bytes(callchain, sample->callchain.data,
		  sample_kernel_depth(sample) * sizeof(uint64_t));
	put_u64(callchain, PERF_CONTEXT_USER);
	size_t first = callchain->len;
	walker->walked += stack != NULL;
	enum cut_cause cause = stack ? CUT_WALK_PENDING : CUT_WALK_LOST;
	if (!stack || !process ||
	    !put_frames(walker, process, sample->time, own.abi, stack, &cause))
		sample->misc = misc_with_cut(sample->misc, cause);
	if (callchain->len == first)
		put_u64(callchain, own.ip);
	uint64_t leaf = load_u64(callchain->data + first);
	/* While the kernel rewrites a trampoline's stack, a return value can pass for the leaf. */
	if (leaf != own.ip && !is_source_address(leaf) && process &&
	    !process_find_mapping(process, leaf)) {
		put_u64(g_byte_array_set_size(callchain, first), leaf = own.ip);
		sample->misc = misc_with_cut(sample->misc, CUT_BAD_STEP);
	}
	/* The two also differ where the thread was in the kernel's page for uprobes. */
	if ((is_source_address(leaf) || sample->ip == own.ip) &&
	    (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER)
		sample->ip = leaf;
	sample->callchain = span_of_array(callchain);
}

void walker_add_stack(Walker *walker, const struct process *process, uint64_t mask,
		      struct sample *sample)
{
	struct user_registers own = read_own_registers(sample, mask);
	if (own.abi == PERF_SAMPLE_REGS_ABI_NONE)
		return; /* a kernel thread */
	/* A precise event has the registers of an instruction before its interrupt. */
	struct kernel_stack *stack =
		parts_find(walker->parts, sample, sample->event->attr.precise_ip ? 0 : own.sp);
	bool has_user_stack = !stack || !stack->whole || stack->native->len;
	if (has_user_stack)
		add_stack(walker, process, sample, own, stack);
}

/* A rationed walk brings no copy. The sample's own starts at sp. */
static void lend_copy(struct kernel_stack *stack, uint64_t sp, struct span copy)
{
	uint64_t start = stack->registers[architecture_native()->sp] & ~(sizeof(uint64_t) - 1);
	if (stack->has_copy && start - sp < copy.size)
		stack->copy = (struct span){ copy.data + (start - sp), copy.size - (start - sp) };
}

bool walker_try_stack(Walker *walker, const struct process *process, uint64_t mask,
		      struct sample *sample)
{
	struct user_registers own = read_own_registers(sample, mask);
	if (own.abi != PERF_SAMPLE_REGS_ABI_64 || !process)
		return false;
	struct kernel_stack *stack = parts_find(walker->parts, sample, own.sp);
	if (stack && stack->rationed) {
		lend_copy(stack, own.sp, sample->user_stack);
		sample->misc =
			misc_without_cut(sample->misc); /* frame pointers may have filled it */
		add_stack(walker, process, sample, own, stack);
		return true;
	}
	if (publisher_has_runtime(walker->publisher, process))
		sample->misc = misc_with_cut(sample->misc, CUT_NOT_WALKED);
	return false;
}

static struct kernel_stack *walk_outside(Walker *walker, const struct process *process,
					 const struct user_thread *thread,
					 const struct sample *sample)
{
	const struct space_slot *slot = publisher_find_runtime(walker->publisher, process);
	if (!slot || !thread->thread_pointer)
		return NULL;
	struct outside_walk walk = { slot->attachment->build->runtime,
				     walk_programs_maps(walker->programs),
				     slot->space,
				     sample->pid,
				     sample->tid,
				     thread,
				     walker->outside_parts };
	if (!attachment_run(slot->attachment, sample->pid, outside_walk_run, &walk))
		return NULL;
	return parts_find(walk.parts, &(struct sample){ sample->event, .tid = sample->tid }, 0);
}

bool walker_try_sleeper(Walker *walker, const struct process *process,
			const struct user_thread *thread, struct sample *sample)
{
	const struct architecture *host = architecture_native();
	const struct sample bare = *sample;
	struct user_registers own = { PERF_SAMPLE_REGS_ABI_64, thread->registers[host->sp],
				      thread->registers[host->pc] };
	int attempts = 0;
	for (struct kernel_stack *stack; attempts < OUTSIDE_ATTEMPTS &&
					 (stack = walk_outside(walker, process, thread, &bare));) {
		attempts++;
		*sample = bare;
		add_stack(walker, process, sample, own, stack);
		if (cut_cause_of_code(misc_cut_code(sample->misc)) != CUT_WALK_PENDING)
			break;
	}
	if (!attempts && publisher_has_runtime(walker->publisher, process))
		sample->misc = misc_with_cut(sample->misc, CUT_ASLEEP);
	return attempts;
}

Unwinder *walker_unwinder(const Walker *walker)
{
	return publisher_unwinder(walker->publisher);
}

void walker_advance(Walker *walker, const Machine *machine)
{
	publisher_advance(walker->publisher, machine);
}

uint64_t walker_next_advance(const Walker *walker)
{
	return publisher_next_advance(walker->publisher);
}

void walker_add_status(const Walker *walker, json_t *status)
{
	json_object_update_new(
		status, json_pack("{s:o, s:o, s:o, s:o, s:o}", "skipped_hits",
				  json_count(walk_programs_skipped_hits(walker->programs)),
				  "walked", json_count(walker->walked), "finished_from_copy",
				  json_count(walker->finished_from_copy), "unnamed_frames",
				  json_count(frame_cache_unnamed(walker->frames)), "runtimes",
				  publisher_describe_runtimes(walker->publisher)));
}
