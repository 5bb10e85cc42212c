#include "agent/unwind/unwinder.h"

#include <elf.h>

#include "agent/unwind/expression.h"
#include "agent/unwind/step.h"
#include "agent/unwind/unwind_cache.h"

/* Binaries are looked up again this often, so that they count as in use. */
#define CODE_CACHE_NS (BINARY_IN_USE_NS / 2)

enum {
	CACHED_PROCESSES = 64,
	CACHED_CODE_RANGES = 6,
	GUESSED_WORDS = 48,
	FRAME_SIZE_MAX = 8 << 20,
	SIGNAL_FRAME_SIZE = 1 << 10, /* as far as its saved registers reach */
};

/* The code that a process has run lately, while its mappings have this version. */
struct code_cache {
	uint64_t version, generation; /* the latter is the unwind cache's */
	unsigned added;
	struct mapped_code codes[CACHED_CODE_RANGES];
};

struct unwinder {
	const struct architecture *host;
	UnwindCache *tables;
	uint64_t cached_since;
	struct code_cache cache[CACHED_PROCESSES];
	GByteArray *callchain;
	uint64_t frames[UNWOUND_FRAMES_MAX], sps[UNWOUND_FRAMES_MAX];
};

struct walk {
	Unwinder *unwinder;
	struct table_request request;
	struct code_cache *cache;
	struct mapped_code code; /* which holds the frame's instruction */
	struct frame frame;
	struct rule rule; /* of the last frame that step() listed */
	size_t depth;
	bool has_callees;
	bool in_doubt;    /* a caller may be missing */
	bool lacked_rule; /* that is why */
	enum cut_cause cause;
	uint8_t needed_base; /* a register that a frame is anchored in, and the tables lack */
};

Unwinder *unwinder_new(const struct architecture *host, struct code_opener opener)
{
	Unwinder *unwinder = g_new0(Unwinder, 1);
	unwinder->host = host;
	unwinder->tables = unwind_cache_new(opener, UNWIND_CACHE_SIZE);
	unwinder->callchain = g_byte_array_new();
	return unwinder;
}

void unwinder_free(Unwinder *unwinder)
{
	if (!unwinder)
		return;
	unwind_cache_free(unwinder->tables);
	g_byte_array_unref(unwinder->callchain);
	g_free(unwinder);
}

/* values holds a word for each bit of mask. False without pc and sp. */
static bool read_registers(struct unwind_start *start, uint64_t mask, const uint8_t *values)
{
	const struct architecture *architecture = start->architecture;
	uint64_t word_mask = UINT64_MAX >> (64 - 8 * architecture->word_size);
	for (; mask; mask &= mask - 1, values += sizeof(uint64_t)) {
		unsigned bit = __builtin_ctzll(mask);
		if (architecture->perf_mask >> bit & 1)
			registers_set(&start->registers, architecture->from_perf[bit],
				      load_u64(values) & word_mask);
	}
	uint64_t pc;
	return registers_get(&start->registers, architecture->pc, &pc) &&
	       registers_get(&start->registers, architecture->sp, &start->stack.address);
}

/* A signature takes the bits above the address space, near whose top the kernel maps libraries. */
static uint64_t find_address_mask(const struct architecture *architecture,
				  const struct process *process)
{
	const struct mapping *highest = architecture->elf_machine == EM_AARCH64
						? mapping_tree_last(&process->mappings)
						: NULL;
	if (!highest)
		return UINT64_MAX;
	return UINT64_MAX >> __builtin_clzll((highest->end - 1) | UINT32_MAX);
}

static struct code_cache *find_code_cache(Unwinder *unwinder, const struct process *process,
					  uint64_t time)
{
	if (time - unwinder->cached_since >= CODE_CACHE_NS) {
		memset(unwinder->cache, 0, sizeof(unwinder->cache));
		unwinder->cached_since = time - MIN(time, CODE_CACHE_NS / 2); /* for late records */
	}
	struct code_cache *cache = &unwinder->cache[process->version % CACHED_PROCESSES];
	if (cache->version != process->version)
		*cache = (struct code_cache){ process->version };
	return cache;
}

static bool enter_code(struct walk *walk, uint64_t address)
{
	if (mapped_code_holds(&walk->code, address))
		return true;
	struct code_cache *cache = walk->cache;
	uint64_t generation = unwind_cache_generation(walk->unwinder->tables);
	if (cache->generation != generation)
		*cache = (struct code_cache){ cache->version, generation };
	for (unsigned i = 0; i < CACHED_CODE_RANGES; i++) {
		if (mapped_code_holds(&cache->codes[i], address)) {
			walk->code = cache->codes[i];
			return true;
		}
	}
	const struct mapping *mapping = process_find_mapping(walk->request.process, address);
	if (!mapping)
		return false;
	walk->request.mapping = mapping;
	walk->code =
		(struct mapped_code){ mapping->start, mapping->end - mapping->start,
				      mapping->start - mapping->pgoff,
				      unwind_cache_find(walk->unwinder->tables, &walk->request) };
	if (walk->code.rules)
		cache->codes[cache->added++ % CACHED_CODE_RANGES] = walk->code;
	return true;
}

/* A link register that points into other code was set by the call to here, not by one from here. */
static enum step_result step_without_rule(struct walk *walk)
{
	struct frame *frame = &walk->frame;
	uint64_t link;
	if (registers_get(&frame->registers, frame->architecture->link, &link)) {
		link &= frame->address_mask;
		if (!mapped_code_holds(&walk->code, link) &&
		    process_find_mapping(walk->request.process, link))
			return step_by_link(frame, link);
	}
	return step_by_frame_pointer(frame);
}

/* The walk's code holds the instruction. *table is valid until the next look-up. */
static struct rule find_rule(struct walk *walk, uint64_t instruction, const Table **table)
{
	struct binary_rules *rules = walk->code.rules;
	uint64_t offset = instruction - walk->code.bias;
	*table = rules ? binary_rules_page(rules, offset) : NULL;
	if (!*table && rules && offset >> TABLE_PAGE_BITS < rules->page_count) {
		walk->request.mapping = process_find_mapping(walk->request.process, instruction);
		*table = unwind_cache_page(walk->unwinder->tables, rules, &walk->request, offset);
	}
	return *table ? table_rule(*table, table_search(*table, offset)->rule)
		      : (struct rule){ RULE_NONE };
}

static void list_frame(struct walk *walk, uint64_t pc, uint64_t sp, bool interrupted)
{
	/* Readers name callers by their address less one, but no call led to these. */
	enum rule_kind kind = walk->rule.kind;
	bool uncalled = interrupted || kind == RULE_SIGNAL || kind == RULE_KERNEL_SIGNAL ||
			kind == RULE_NO_CALL;
	walk->unwinder->frames[walk->depth] = pc + (uncalled && (walk->depth || walk->has_callees));
	walk->unwinder->sps[walk->depth++] = sp;
}

static void note_needed_base(struct walk *walk, const Table *table)
{
	const struct frame *frame = &walk->frame;
	struct reg_rule cfa = walk->rule.cfa;
	unsigned reg = cfa.kind == REG_RULE_REGISTER ? cfa.reg : NO_REGISTER;
	if (cfa.kind == REG_RULE_VAL_EXPRESSION)
		reg = expression_first_register(table_expression(table, cfa));
	uint64_t unknown = frame->architecture->callee_saved & ~frame->registers.known;
	if (reg < REGISTERS_MAX && unknown >> reg & 1 && reg != frame->architecture->fp &&
	    reg != frame->architecture->base && reg != frame->architecture->link)
		walk->needed_base = reg;
}

/* Whether the frame pointer of the frame that was listed last leads to its own caller. */
static bool keeps_frame_pointer(const struct walk *walk)
{
	const struct architecture *architecture = walk->frame.architecture;
	const struct rule *rule = &walk->rule;
	struct reg_rule fp = rule->saved[SAVED_FP], pc = rule->saved[SAVED_RETURN];
	if (rule->kind != RULE_CALL)
		return rule->kind == RULE_FRAME_POINTER ||
		       (rule->kind == RULE_NONE && !walk->code.rules);
	if (fp.kind == REG_RULE_AT_REGISTER && fp.reg == architecture->fp && !fp.offset)
		return true; /* a realigned frame, which has a copy of its return address */
	if (fp.kind != REG_RULE_OFFSET || pc.kind != REG_RULE_OFFSET ||
	    (int64_t)pc.offset - fp.offset != architecture->word_size)
		return false;
	/* On arm64 compilers save the pair to make a frame record, but describe the CFA by sp. */
	return (rule->cfa.kind == REG_RULE_REGISTER && rule->cfa.reg == architecture->fp) ||
	       walk->code.rules->is_go || architecture->elf_machine == EM_AARCH64;
}

/* Lists the frame, whose instruction the walk's code holds, and steps to its caller. */
static enum step_result step(struct walk *walk, uint64_t instruction)
{
	struct frame *frame = &walk->frame;
	const Table *table;
	walk->rule = find_rule(walk, instruction, &table);
	if (walk->rule.kind == RULE_NO_CALL && frame->interrupted)
		walk->rule = find_rule(walk, instruction + 1, &table); /* it runs through padding */
	if (walk->rule.kind == RULE_NO_CALL && frame->from_pointer) {
		walk->in_doubt = true; /* a pointer to a function, in what is no frame */
		return STEP_OUTERMOST;
	}
	list_frame(walk, frame_pc(frame), frame_sp(frame), frame->interrupted);
	if (walk->rule.kind == RULE_NO_CALL)
		return STEP_OUTERMOST;
	if (walk->rule.kind == RULE_NONE) {
		/* The binary was read, and nothing in it says that this code keeps a frame pointer.
		 */
		walk->lacked_rule |= walk->code.rules && frame->architecture->word_size == 8;
		walk->in_doubt |= walk->lacked_rule;
		return step_without_rule(walk);
	}
	/* After a doubtful step sp is a guess, and a rule that goes by it would invent a caller. */
	if (walk->in_doubt && frame->from_pointer && !keeps_frame_pointer(walk))
		return STEP_OUTERMOST;
	enum step_result result = step_by_rule(frame, table, &walk->rule);
	if (result == STEP_FAILED)
		note_needed_base(walk, table);
	return result;
}

static void prefetch_rule(const struct mapped_code *code, uint64_t address)
{
	const Table *table = binary_rules_page(code->rules, address - code->bias);
	if (table)
		table_prefetch(table, address - code->bias);
	prefetch(binary_rules_recent(code->rules, address - code->bias), 0);
}

/*
 * The innermost frames vary most, so their rows have left the cache, and each step would wait for
 * its own. Any word near the top that points into the same code may be one of them.
 */
static void prefetch_rules(struct walk *walk)
{
	struct span stack = walk->frame.stack.bytes;
	if (!enter_code(walk, frame_pc(&walk->frame)) || !walk->code.rules)
		return;
	prefetch_rule(&walk->code, frame_pc(&walk->frame));
	for (size_t i = 0; i < MIN(stack.size / sizeof(uint64_t), GUESSED_WORDS); i++) {
		uint64_t word = load_u64(stack.data + i * sizeof(uint64_t));
		if (mapped_code_holds(&walk->code, word))
			prefetch_rule(&walk->code, word - 1);
	}
}

/* A call may be a function's last instruction. */
static uint64_t frame_instruction(const struct frame *frame)
{
	return frame_pc(frame) - !frame->interrupted;
}

/* Wrong CFI leads to no code. The frame pointer may still lead on, past the missing frames. */
static enum step_result step_from_no_code(struct walk *walk)
{
	if (walk->frame.from_pointer)
		return STEP_FAILED;
	walk->in_doubt = true;
	return step_by_frame_pointer(&walk->frame);
}

static enum step_result walk_copy(struct walk *walk)
{
	struct frame *frame = &walk->frame;
	enum step_result result = STEP_DONE;
	prefetch_rules(walk);
	while (result == STEP_DONE && walk->depth < UNWOUND_FRAMES_MAX) {
		uint64_t instruction = frame_instruction(frame);
		if (!enter_code(walk, instruction)) {
			if (!walk->depth && !walk->has_callees)
				list_frame(walk, frame_pc(frame), frame_sp(frame), true);
			result = step_from_no_code(walk);
			continue;
		}
		size_t steps = step_while_packed(
			frame, &walk->code, walk->unwinder->frames + walk->depth,
			walk->unwinder->sps + walk->depth, UNWOUND_FRAMES_MAX - walk->depth);
		walk->depth += steps;
		if (steps == 0)
			result = step(walk, instruction);
	}
	return result;
}

/* The part of the kernel's chain that the frame's pointer leads to, if the chain passes there. */
static struct span rest_of_chain(const struct frame *frame, const struct unwind_start *start)
{
	const struct architecture *architecture = frame->architecture;
	struct cursor chain = cursor_over(start->pointer_chain);
	uint64_t wanted, at, pc;
	if (!registers_get(&frame->registers, architecture->fp, &wanted) ||
	    !registers_get(&start->registers, architecture->fp, &at))
		return (struct span){ 0 };
	while (at != wanted) {
		if (!stack_copy_read(&frame->stack, at + architecture->word_size, &pc) ||
		    !stack_copy_read(&frame->stack, at, &at) ||
		    (cursor_u64(&chain) ^ pc) & frame->address_mask || chain.overrun)
			return (struct span){ 0 };
	}
	return cursor_rest(&chain);
}

/* The same by return addresses, for a chain that starts outside the copy, as in Go's duffzero. */
static struct span chain_after_last_frame(const struct walk *walk, const struct unwind_start *start)
{
	const uint64_t *frames = walk->unwinder->frames;
	uint64_t pc = frame_pc(&walk->frame);
	size_t calls = 0;
	for (size_t i = 1; i < walk->depth && !walk->frame.interrupted; i++)
		calls += frames[i] == pc;
	struct cursor chain = cursor_over(start->pointer_chain);
	while (calls && cursor_left(&chain))
		if ((cursor_u64(&chain) & walk->frame.address_mask) == pc && --calls == 0)
			return cursor_rest(&chain);
	return (struct span){ 0 };
}

/*
 * Goes on where the copy ends, for as long as each frame is known to keep a frame pointer. Under Go
 * it also passes frames of C that keep none, since the goroutine's own lie beyond them.
 */
static enum step_result walk_chain(struct walk *walk, struct span rest)
{
	struct cursor chain = cursor_over(rest);
	uint64_t sp = frame_sp(&walk->frame), pc = 0;
	bool under_go = false;
	while (walk->depth < UNWOUND_FRAMES_MAX) {
		bool leads_on = keeps_frame_pointer(walk);
		under_go |= walk->code.rules && walk->code.rules->is_go;
		uint64_t caller = cursor_u64(&chain) & walk->frame.address_mask;
		if (!enter_code(walk, caller - 1)) {
			/* As with fp: the C library starts threads, and keeps no frame pointers. */
			return pc && !leads_on &&
					       mapping_is_c_library(process_find_mapping(
						       walk->request.process, pc - 1))
				       ? STEP_OUTERMOST
				       : STEP_FAILED;
		}
		if (!leads_on && !under_go && walk->rule.kind != RULE_NONE)
			break;
		walk->in_doubt |= !leads_on;
		const Table *table;
		pc = caller;
		walk->rule = find_rule(walk, pc - 1, &table);
		if (walk->rule.kind == RULE_NO_CALL && !leads_on)
			break;
		list_frame(walk, pc, sp += 2 * sizeof(pc), false);
		if (walk->rule.kind == RULE_NO_CALL || rule_is_outermost(&walk->rule))
			return STEP_OUTERMOST;
	}
	return STEP_FAILED;
}

/* Whether a frame that is anchored there lies past the copy, and still near enough for a stack. */
static bool is_past_copy(const struct frame *frame, unsigned reg, int64_t offset)
{
	uint64_t value, end = frame->stack.address + frame->stack.bytes.size;
	return registers_get(&frame->registers, reg, &value) &&
	       value + offset - end - 1 < FRAME_SIZE_MAX;
}

static bool step_left_copy(const struct walk *walk)
{
	const struct frame *frame = &walk->frame;
	const struct architecture *architecture = frame->architecture;
	if (!mapped_code_holds(&walk->code, frame_instruction(frame)))
		return false;
	if (walk->rule.kind == RULE_CALL && walk->rule.cfa.kind == REG_RULE_REGISTER)
		return is_past_copy(frame, walk->rule.cfa.reg, walk->rule.cfa.offset);
	return is_past_copy(frame, architecture->fp, 2 * (int64_t)architecture->word_size) ||
	       (walk->rule.kind != RULE_NONE &&
		is_past_copy(frame, architecture->sp, SIGNAL_FRAME_SIZE));
}

/* For a walk that did not reach the outermost frame within the copy, or is in doubt. */
static enum cut_cause find_cut_cause(const struct walk *walk)
{
	if (walk->depth >= UNWOUND_FRAMES_MAX)
		return CUT_TOO_DEEP;
	if (walk->in_doubt)
		return walk->lacked_rule ? CUT_NO_RULES : CUT_BAD_STEP;
	if (step_left_copy(walk))
		return CUT_COPY_FULL;
	if (walk->rule.kind != RULE_NONE)
		return CUT_BAD_STEP;
	if (walk->code.rules)
		return CUT_NO_RULES;
	const struct mapping *mapping =
		process_find_mapping(walk->request.process, walk->code.start);
	return mapping && mapping_has_file(mapping) ? CUT_NO_TABLE : CUT_JIT_CODE;
}

static bool walk_stack(struct walk *walk, const struct unwind_start *start)
{
	enum step_result result = walk_copy(walk);
	if (result != STEP_OUTERMOST || walk->in_doubt)
		walk->cause = find_cut_cause(walk);
	if (result == STEP_FAILED && start->pointer_chain.size) {
		struct span rest = rest_of_chain(&walk->frame, start);
		if (!rest.size)
			rest = chain_after_last_frame(walk, start);
		if (!enter_code(walk, frame_instruction(&walk->frame))) {
			walk->rule = (struct rule){ RULE_NONE };
			walk->in_doubt = true;
			rest.size = walk->frame.from_pointer ? 0 : rest.size;
		}
		result = rest.size ? walk_chain(walk, rest) : result;
	}
	return result == STEP_OUTERMOST && !walk->in_doubt;
}

static struct walk walk_from(Unwinder *unwinder, const struct process *process, uint64_t time,
			     const struct unwind_start *start,
			     const struct architecture *architecture)
{
	return (struct walk){
		.unwinder = unwinder,
		.request = { process, NULL, architecture, time },
		.cache = find_code_cache(unwinder, process, time),
		.frame = { architecture, start->stack, start->registers,
			   find_address_mask(architecture, process), start->interrupted,
			   start->from_pointer },
		.has_callees = start->has_callees,
		.needed_base = NO_REGISTER,
	};
}

struct unwound unwinder_continue(Unwinder *unwinder, const struct process *process, uint64_t time,
				 const struct unwind_start *start)
{
	struct walk walk = walk_from(unwinder, process, time, start, start->architecture);
	bool whole = walk_stack(&walk, start);
	if (whole || walk.needed_base == NO_REGISTER)
		return (struct unwound){ unwinder->frames, unwinder->sps, walk.depth, whole,
					 walk.cause };

	/* Assembly may anchor a frame in any register, so start over with tables that restore it.
	 */
	struct architecture rebased = *start->architecture;
	rebased.base = walk.needed_base;
	struct code_cache cache = { 0 };
	walk = walk_from(unwinder, process, time, start, &rebased);
	walk.cache = &cache;
	whole = walk_stack(&walk, start);
	return (struct unwound){ unwinder->frames, unwinder->sps, walk.depth, whole, walk.cause };
}

/* The index at which the user's part of the callchain starts, with its marker, or the depth. */
static size_t find_user_part(const struct sample *sample)
{
	bool in_user = (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
	for (size_t i = 0, start = 0; i < sample_depth(sample); i++) {
		uint64_t entry = sample_entry(sample, i);
		if (callchain_is_marker(entry)) {
			in_user = entry == PERF_CONTEXT_USER || entry == CONTEXT_USER_DEFERRED;
			start = i;
		} else if (in_user) {
			return start;
		}
	}
	return sample_depth(sample);
}

/* Takes the user's part off the callchain, and gives the callers in it. */
static struct span take_pointer_chain(struct sample *sample)
{
	struct cursor chain = cursor_over(sample->callchain);
	sample->callchain = cursor_array(&chain, find_user_part(sample), sizeof(uint64_t));
	if (cursor_left(&chain))
		sample->misc &= ~MISC_STACK_CUT;   /* that part may have filled the chain */
	cursor_array(&chain, 2, sizeof(uint64_t)); /* the marker, and the sample's own address */
	return cursor_rest(&chain);
}

void unwinder_unwind(Unwinder *unwinder, const struct process *process, uint64_t mask,
		     bool has_pointer_chain, struct sample *sample)
{
	struct span chain = has_pointer_chain ? take_pointer_chain(sample) : (struct span){ 0 };
	/* A kernel thread has no user registers, and simpleperf may have unwound a sample itself.
	 */
	if (sample->user_regs.size <= sizeof(uint64_t) ||
	    find_user_part(sample) < sample_depth(sample))
		return;
	const struct architecture *architecture =
		architecture_of_process(unwinder->host, load_u64(sample->user_regs.data));
	struct unwind_start start = { architecture, .interrupted = true,
				      .stack.bytes = sample->user_stack, .pointer_chain = chain };
	if (!architecture ||
	    !read_registers(&start, mask, sample->user_regs.data + sizeof(uint64_t))) {
		sample->misc |= MISC_STACK_CUT;
		return;
	}
	start.stack.word_size = architecture->word_size;
	struct unwound unwound = { &start.registers.values[architecture->pc], .count = 1,
				   .cause = CUT_NO_TABLE };
	if (process)
		unwound = unwinder_continue(unwinder, process, sample->time, &start);
	if (!unwound.whole)
		sample->misc = misc_with_cut(sample->misc, unwound.cause);

	GByteArray *callchain = g_byte_array_set_size(unwinder->callchain, 0);
	put_span(callchain, sample->callchain);
	put_u64(callchain, PERF_CONTEXT_USER);
	put_bytes(callchain, unwound.pcs, unwound.count * sizeof(uint64_t));
	sample->callchain = span_of_array(callchain);
}

static void visit_page(const Table *table, uint32_t start, uint32_t end, row_visitor *visitor,
		       void *context)
{
	const struct row *last = table->rows + table->row_count;
	for (const struct row *row = table_search(table, start); row < last && row->offset < end;
	     row++) {
		struct rule rule = table_rule(table, row->rule);
		visitor(context, MAX(row->offset, start), &rule,
			rule.cfa.kind == REG_RULE_VAL_EXPRESSION ? table_expression(table, rule.cfa)
								 : (struct span){ 0 });
	}
}

bool unwinder_visit_rows(Unwinder *unwinder, const struct table_request *request, uint32_t start,
			 uint32_t end, row_visitor *visitor, void *context)
{
	struct binary_rules *rules = unwind_cache_find(unwinder->tables, request);
	if (!rules)
		return false;
	for (; start < end; start = (start | (TABLE_PAGE_SIZE - 1)) + 1) {
		if (start >> TABLE_PAGE_BITS >= rules->page_count) {
			visitor(context, start, &(struct rule){ RULE_NONE }, (struct span){ 0 });
			break;
		}
		const Table *table = unwind_cache_page(unwinder->tables, rules, request, start);
		if (!table)
			return false;
		visit_page(table, start, end, visitor, context);
	}
	return true;
}

void unwinder_close_idle_files(Unwinder *unwinder, uint64_t time)
{
	unwind_cache_close_idle_files(unwinder->tables, time);
}

bool mapping_is_c_library(const struct mapping *mapping)
{
	static const char *const names[] = { "/libc.so", "/libc-2.", "/libpthread", "/ld-musl-" };
	const char *name = mapping ? strrchr(mapping->path, '/') : NULL;
	for (size_t i = 0; name && i < G_N_ELEMENTS(names); i++)
		if (g_str_has_prefix(name, names[i]))
			return true;
	return false;
}
