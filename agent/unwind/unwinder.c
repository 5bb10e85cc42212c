#include "agent/unwind/unwinder.h"

#include "agent/unwind/step.h"
#include "agent/unwind/table_cache.h"

struct unwinder {
	const struct architecture *host;
	TableCache *tables;
	GByteArray *callchain;
	uint64_t frames[UNWOUND_FRAMES_MAX];
};

struct walk {
	Unwinder *unwinder;
	struct table_request code; /* whose mapping holds the frame's instruction */
	const Table *table;        /* the mapping's, or NULL */
	uint64_t bias;
	struct frame frame;
	size_t depth;
};

Unwinder *unwinder_new(const struct architecture *host, struct code_opener opener)
{
	Unwinder *unwinder = g_new(Unwinder, 1);
	unwinder->host = host;
	unwinder->tables = table_cache_new(opener, TABLE_CACHE_SIZE);
	unwinder->callchain = g_byte_array_new();
	return unwinder;
}

void unwinder_free(Unwinder *unwinder)
{
	if (!unwinder)
		return;
	table_cache_free(unwinder->tables);
	g_byte_array_unref(unwinder->callchain);
	g_free(unwinder);
}

/* values holds a word for each bit of mask. False without pc and sp. */
static bool read_registers(struct frame *frame, uint64_t mask, const uint8_t *values)
{
	const struct architecture *architecture = frame->architecture;
	uint64_t word_mask = UINT64_MAX >> (64 - 8 * architecture->word_size);
	for (; mask; mask &= mask - 1, values += sizeof(uint64_t)) {
		unsigned bit = __builtin_ctzll(mask);
		if (architecture->perf_mask >> bit & 1)
			registers_set(&frame->registers, architecture->from_perf[bit],
				      load_u64(values) & word_mask);
	}
	uint64_t pc;
	return registers_get(&frame->registers, architecture->pc, &pc) &&
	       registers_get(&frame->registers, architecture->sp, &frame->stack.address);
}

/* A signature takes the bits above the address space, near whose top the kernel maps libraries. */
static uint64_t find_address_mask(const struct architecture *architecture,
				  const struct process *process)
{
	if (architecture != &architecture_arm64 || !process->mappings || !process->mappings->len)
		return UINT64_MAX;
	const struct mapping *highest = process->mappings->pdata[process->mappings->len - 1];
	return UINT64_MAX >> __builtin_clzll((highest->end - 1) | UINT32_MAX);
}

static bool mapping_holds(const struct mapping *mapping, uint64_t address)
{
	return mapping && address >= mapping->start && address < mapping->end;
}

static bool enter_code(struct walk *walk, uint64_t address)
{
	if (G_LIKELY(mapping_holds(walk->code.mapping, address)))
		return true;
	const struct mapping *mapping = process_find_mapping(walk->code.process, address);
	if (!mapping)
		return false;
	walk->code.mapping = mapping;
	walk->table = table_cache_find(walk->unwinder->tables, &walk->code);
	walk->bias = mapping->start - mapping->pgoff;
	return true;
}

/* A link register that points into other code was set by the call to here, not by one from here. */
static enum step_result step_without_rule(struct walk *walk)
{
	struct frame *frame = &walk->frame;
	uint64_t link;
	if (registers_get(&frame->registers, frame->architecture->link, &link)) {
		link &= frame->address_mask;
		if (!mapping_holds(walk->code.mapping, link) &&
		    process_find_mapping(walk->code.process, link))
			return step_by_link(frame, link);
	}
	return step_by_frame_pointer(frame);
}

/* Whether it reached the outermost frame. */
static bool walk_stack(struct walk *walk)
{
	struct frame *frame = &walk->frame;
	enum step_result result = STEP_DONE;
	while (result == STEP_DONE && walk->depth < UNWOUND_FRAMES_MAX) {
		/* A call may be a function's last instruction. */
		uint64_t pc = frame_pc(frame), instruction = pc - !frame->interrupted;
		if (!enter_code(walk, instruction))
			return false;
		const struct rule *rule =
			walk->table ? table_find(walk->table, instruction - walk->bias) : NULL;

		/* Readers name callers by their address less one, but no call led to these. */
		bool uncalled = frame->interrupted || (rule && rule->kind != RULE_CALL);
		walk->unwinder->frames[walk->depth] = pc + (uncalled && walk->depth > 0);
		walk->depth++;
		result = rule ? step_by_rule(frame, walk->table, rule) : step_without_rule(walk);
	}
	return result == STEP_OUTERMOST;
}

/* As after simpleperf's own unwinding. */
static bool has_user_frames(const struct sample *sample)
{
	bool in_user = (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
	for (size_t i = 0; i < sample_depth(sample); i++) {
		uint64_t entry = sample_entry(sample, i);
		if (callchain_is_marker(entry))
			in_user = entry == PERF_CONTEXT_USER || entry == CONTEXT_USER_DEFERRED;
		else if (in_user)
			return true;
	}
	return false;
}

void unwinder_unwind(Unwinder *unwinder, const struct process *process, uint64_t mask,
		     struct sample *sample)
{
	/* A kernel thread has no user registers. */
	if (sample->user_regs.size <= sizeof(uint64_t) || has_user_frames(sample))
		return;
	const struct architecture *architecture =
		architecture_of_process(unwinder->host, load_u64(sample->user_regs.data));
	struct walk walk = {
		.unwinder = unwinder,
		.code = { process, NULL, architecture, sample->time },
		.frame = { architecture, .stack.bytes = sample->user_stack, .interrupted = true },
	};
	if (!architecture ||
	    !read_registers(&walk.frame, mask, sample->user_regs.data + sizeof(uint64_t))) {
		sample->misc |= MISC_STACK_CUT;
		return;
	}
	walk.frame.stack.word_size = architecture->word_size;
	unwinder->frames[0] = frame_pc(&walk.frame);
	if (process)
		walk.frame.address_mask = find_address_mask(architecture, process);
	if (!process || !walk_stack(&walk))
		sample->misc |= MISC_STACK_CUT;

	GByteArray *callchain = g_byte_array_set_size(unwinder->callchain, 0);
	put_span(callchain, sample->callchain);
	put_u64(callchain, PERF_CONTEXT_USER);
	put_bytes(callchain, unwinder->frames, MAX(walk.depth, 1) * sizeof(uint64_t));
	sample->callchain = span_of_array(callchain);
}
