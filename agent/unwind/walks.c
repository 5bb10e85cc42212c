#include "agent/unwind/walks.h"

#include <elf.h>

#include "agent/symbols/binary.h"
#include "agent/unwind/expression.h"
#include "agent/unwind/step.h"
#include "shared/symbols/source_module.h"

/* Binaries are looked up again this often, so that they count as in use. */
#define CODE_CACHE_NS (BINARY_IN_USE_NS / 2)

enum {
	CACHED_PROCESSES = 64,
	CACHED_CODE_RANGES = 6,
	GUESSED_WORDS = 48,
	RED_ZONE_SEARCH = 4096,
	FRAME_SIZE_MAX = 8 << 20,
	SIGNAL_FRAME_SIZE = 1 << 10, /* as far as its saved registers reach */
};

/* The code that a process has run lately, while its mappings have this version. */
struct code_cache {
	uint64_t version, generation; /* the latter is the unwind cache's */
	uint16_t elf_machine;         /* a process may switch between 64 and 32 bits */
	unsigned added;
	struct mapped_code codes[CACHED_CODE_RANGES];
};

struct walks {
	UnwindCache *tables;
	uint64_t cached_since;
	struct code_cache cache[CACHED_PROCESSES];
	uint64_t frames[UNWOUND_FRAMES_MAX], sps[UNWOUND_FRAMES_MAX];
};

struct walk {
	Walks *walks;
	struct table_request request;
	struct code_cache *cache;
	struct mapped_code code; /* which holds the frame's instruction */
	struct frame frame;
	struct rule rule; /* of the last frame that step() listed */
	size_t depth;
	bool has_callees;
	bool in_doubt;    /* a caller may be missing */
	bool lacked_rule; /* that is why */
	bool lacked_file; /* a frame pointer led through a file whose rules cannot be had */
	enum cut_cause cause;
	uint8_t needed_base; /* a register that a frame is anchored in, and the tables lack */
};

Walks *walks_new(UnwindCache *tables)
{
	Walks *walks = g_new0(Walks, 1);
	walks->tables = tables;
	return walks;
}

/* A source module holds no code, and no word of a stack may pass for one of its frames. */
static const struct mapping *find_code(const struct walk *walk, uint64_t address)
{
	return is_source_address(address) ? NULL
					  : process_find_mapping(walk->request.process, address);
}

static struct code_cache *find_code_cache(Walks *walks, const struct process *process,
					  uint64_t time)
{
	if (time - walks->cached_since >= CODE_CACHE_NS) {
		memset(walks->cache, 0, sizeof(walks->cache));
		walks->cached_since = time - MIN(time, CODE_CACHE_NS / 2); /* for late records */
	}
	struct code_cache *cache = &walks->cache[process->version % CACHED_PROCESSES];
	if (cache->version != process->version)
		*cache = (struct code_cache){ process->version };
	return cache;
}

static bool enter_code(struct walk *walk, uint64_t address)
{
	if (mapped_code_holds(&walk->code, address))
		return true;
	struct code_cache *cache = walk->cache;
	uint64_t generation = unwind_cache_generation(walk->walks->tables);
	uint16_t machine = walk->frame.architecture->elf_machine;
	if (cache->generation != generation || cache->elf_machine != machine)
		*cache = (struct code_cache){ cache->version, generation, machine };
	for (unsigned i = 0; i < CACHED_CODE_RANGES; i++) {
		if (mapped_code_holds(&cache->codes[i], address)) {
			walk->code = cache->codes[i];
			return true;
		}
	}
	const struct mapping *mapping = find_code(walk, address);
	if (!mapping)
		return false;
	walk->request.mapping = mapping;
	walk->code = (struct mapped_code){ mapping->start, mapping->end - mapping->start,
					   mapping->start - mapping->pgoff,
					   unwind_cache_find(walk->walks->tables, &walk->request) };
	if (walk->code.rules)
		cache->codes[cache->added++ % CACHED_CODE_RANGES] = walk->code;
	else /* The kernel builds the vDSO with frame pointers. */
		walk->lacked_file |=
			mapping_has_file(mapping) && strcmp(mapping->path, VDSO_PATH) != 0;
	return true;
}

/* A link register that points into other code was set by the call to here, not by one from here. */
static enum step_result step_without_rule(struct walk *walk)
{
	struct frame *frame = &walk->frame;
	uint64_t link;
	if (registers_get(&frame->registers, frame->architecture->link, &link)) {
		link &= frame->address_mask;
		if (!mapped_code_holds(&walk->code, link) && find_code(walk, link))
			return step_by_link(frame, link);
	}
	return step_by_frame_pointer(frame);
}

/* RULE_NONE outside the walk's code. *table is valid until the next look-up. */
static struct rule find_rule(struct walk *walk, uint64_t instruction, const Table **table)
{
	struct binary_rules *rules =
		mapped_code_holds(&walk->code, instruction) ? walk->code.rules : NULL;
	uint64_t offset = instruction - walk->code.bias;
	*table = rules ? binary_rules_page(rules, offset) : NULL;
	walk->request.exact = walk->frame.interrupted;
	if ((!*table || ((*table)->is_rough && walk->request.exact)) && rules &&
	    offset >> TABLE_PAGE_BITS < rules->page_count) {
		walk->request.mapping = find_code(walk, instruction);
		*table = unwind_cache_page(walk->walks->tables, rules, &walk->request, offset);
	}
	if (!*table)
		return (struct rule){ RULE_NONE };
	struct rule rule = table_rule(*table, table_search(*table, offset)->rule);
	return rule.kind == RULE_UNANALYSED ? (struct rule){ RULE_FRAME_POINTER } : rule;
}

static void list_frame(struct walk *walk, uint64_t pc, uint64_t sp, bool interrupted)
{
	/* Readers name callers by their address less one, but no call led to these. */
	enum rule_kind kind = walk->rule.kind;
	bool uncalled = interrupted || kind == RULE_SIGNAL || kind == RULE_KERNEL_SIGNAL ||
			kind == RULE_NO_CALL;
	walk->walks->frames[walk->depth] = pc + (uncalled && (walk->depth || walk->has_callees));
	walk->walks->sps[walk->depth++] = sp;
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

/*
 * OpenSSL's SHA-2 keeps its caller's sp just below its own, where a copy does not reach. The frame
 * has that word once more, and it is the first there that leads to a return address. Only the first
 * frame can need this: the word below any other lies in the copy.
 */
static enum step_result step_by_red_zone(struct walk *walk, const Table *table)
{
	const struct frame *frame = &walk->frame;
	uint64_t sp = frame_sp(frame), word, cfa;
	struct stack_copy red_zone = { sp - sizeof(word),
				       { (uint8_t *)&word, sizeof(word) },
				       sizeof(word) };
	struct span expression = table_expression(table, walk->rule.cfa);
	for (uint64_t at = sp;
	     at < sp + RED_ZONE_SEARCH && stack_copy_read(&frame->stack, at, &word);
	     at += sizeof(word)) {
		if (!expression_evaluate(expression, NULL, &frame->registers, &red_zone, &cfa))
			break;
		if (cfa <= at || cfa - sp > RED_ZONE_SEARCH)
			continue;
		struct frame caller = *frame;
		struct rule rule = walk->rule;
		rule.cfa = (struct reg_rule){ REG_RULE_REGISTER, frame->architecture->sp,
					      .offset = (int32_t)(cfa - sp) };
		if (step_by_rule(&caller, table, &rule) == STEP_DONE &&
		    find_code(walk, frame_pc(&caller) - 1)) {
			walk->frame = caller;
			return STEP_DONE;
		}
	}
	return STEP_FAILED;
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
		/* Nothing in the binary says that this code keeps a frame pointer. */
		walk->lacked_rule |= walk->code.rules && frame->architecture->word_size == 8;
		walk->in_doubt |= walk->lacked_rule;
		return step_without_rule(walk);
	}
	/* After a doubtful step sp is a guess, and a rule that goes by it would invent a caller. */
	if (walk->in_doubt && frame->from_pointer && !keeps_frame_pointer(walk))
		return step_by_frame_pointer(frame);
	enum step_result result = step_by_rule(frame, table, &walk->rule);
	if (result == STEP_FAILED && walk->depth == 1 &&
	    walk->rule.cfa.kind == REG_RULE_VAL_EXPRESSION)
		result = step_by_red_zone(walk, table);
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
			frame, &walk->code, walk->walks->frames + walk->depth,
			walk->walks->sps + walk->depth, UNWOUND_FRAMES_MAX - walk->depth);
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
	const uint64_t *frames = walk->walks->frames;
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
			return pc && !leads_on && mapping_is_c_library(find_code(walk, pc - 1))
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
	const struct mapping *mapping = find_code(walk, walk->code.start);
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
	if (result != STEP_OUTERMOST || walk->in_doubt)
		return false;
	walk->cause = CUT_NO_TABLE;
	return !walk->lacked_file;
}

static struct walk walk_from(Walks *walks, const struct process *process, uint64_t time,
			     const struct unwind_start *start,
			     const struct architecture *architecture)
{
	return (struct walk){
		.walks = walks,
		.request = { process, NULL, architecture, time },
		.cache = find_code_cache(walks, process, time),
		.frame = { architecture, start->stack, start->registers,
			   process_address_mask(process, architecture), start->interrupted,
			   start->from_pointer },
		.has_callees = start->has_callees,
		.needed_base = NO_REGISTER,
	};
}

struct unwound walks_run(Walks *walks, const struct process *process, uint64_t time,
			 const struct unwind_start *start)
{
	struct walk walk = walk_from(walks, process, time, start, start->architecture);
	bool whole = walk_stack(&walk, start);
	if (whole || walk.needed_base == NO_REGISTER)
		return (struct unwound){ walks->frames, walks->sps, walk.depth, whole, walk.cause };

	/* Assembly may anchor a frame in any register. Start over with tables that restore it. */
	struct architecture rebased = *start->architecture;
	rebased.base = walk.needed_base;
	struct code_cache cache = { 0 };
	walk = walk_from(walks, process, time, start, &rebased);
	walk.cache = &cache;
	whole = walk_stack(&walk, start);
	return (struct unwound){ walks->frames, walks->sps, walk.depth, whole, walk.cause };
}
