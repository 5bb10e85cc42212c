#include "agent/unwind/unwinder.h"

#include "agent/unwind/step.h"
#include "agent/unwind/unwind_cache.h"

/* A table outlasts a look-up by TABLE_IN_USE_NS, so what was found stays valid for this long. */
#define CODE_CACHE_NS (TABLE_IN_USE_NS / 2)

enum {
	CACHED_PROCESSES = 64,
	CACHED_CODE_RANGES = 6,
	GUESSED_WORDS = 48,
};

/* The code that a process has run lately, while its mappings have this version. */
struct code_cache {
	uint64_t version;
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
	size_t depth;
	bool has_callees;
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
	const struct mapping *highest =
		architecture == &architecture_arm64 ? mapping_tree_last(&process->mappings) : NULL;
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
	if (walk->code.table)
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

/* Lists the frame, whose instruction the walk's code holds, and steps to its caller. */
static enum step_result step(struct walk *walk, uint64_t instruction)
{
	struct frame *frame = &walk->frame;
	const Table *table = walk->code.table;
	struct rule rule = { RULE_NONE };
	if (table) {
		uint64_t offset = instruction - walk->code.bias;
		rule = table_rule(table, frame->interrupted ? table_search(table, offset)
							    : table_search_call(table, offset));
	}
	/* Readers name callers by their address less one, but no call led to these. */
	bool uncalled = frame->interrupted || (rule.kind != RULE_NONE && rule.kind != RULE_CALL);
	walk->unwinder->frames[walk->depth] =
		frame_pc(frame) + (uncalled && (walk->depth > 0 || walk->has_callees));
	walk->unwinder->sps[walk->depth] = frame_sp(frame);
	walk->depth++;
	return rule.kind != RULE_NONE ? step_by_rule(frame, table, &rule) : step_without_rule(walk);
}

/*
 * The innermost frames vary most, so their rows have left the cache, and each step would wait for
 * its own. Any word near the top that points into the same code may be one of them.
 */
static void prefetch_rules(struct walk *walk)
{
	const struct mapped_code *code = &walk->code;
	struct span stack = walk->frame.stack.bytes;
	if (!enter_code(walk, frame_pc(&walk->frame)) || !code->table)
		return;
	table_prefetch(code->table, frame_pc(&walk->frame) - code->bias);
	for (size_t i = 0; i < MIN(stack.size / sizeof(uint64_t), GUESSED_WORDS); i++) {
		uint64_t word = load_u64(stack.data + i * sizeof(uint64_t));
		if (mapped_code_holds(code, word)) {
			table_prefetch(code->table, word - 1 - code->bias);
			prefetch(table_recent(code->table, word - 1 - code->bias), 0);
		}
	}
}

/* Whether it reached the outermost frame. */
static bool walk_stack(struct walk *walk)
{
	struct frame *frame = &walk->frame;
	enum step_result result = STEP_DONE;
	walk->cache = find_code_cache(walk->unwinder, walk->request.process, walk->request.time);
	prefetch_rules(walk);
	while (result == STEP_DONE && walk->depth < UNWOUND_FRAMES_MAX) {
		/* A call may be a function's last instruction. */
		uint64_t instruction = frame_pc(frame) - !frame->interrupted;
		if (!enter_code(walk, instruction))
			return false;
		size_t steps = step_while_packed(
			frame, &walk->code, walk->unwinder->frames + walk->depth,
			walk->unwinder->sps + walk->depth, UNWOUND_FRAMES_MAX - walk->depth);
		walk->depth += steps;
		if (steps == 0)
			result = step(walk, instruction);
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
		.request = { process, NULL, architecture, sample->time },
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

struct unwound unwinder_continue(Unwinder *unwinder, const struct process *process, uint64_t time,
				 const struct unwind_start *start)
{
	struct walk walk = {
		.unwinder = unwinder,
		.request = { process, NULL, start->architecture, time },
		.frame = { start->architecture, start->stack, start->registers,
			   find_address_mask(start->architecture, process), start->interrupted,
			   start->from_pointer },
		.has_callees = start->has_callees,
	};
	bool whole = walk_stack(&walk);
	return (struct unwound){ unwinder->frames, unwinder->sps, walk.depth, whole };
}

bool unwinder_visit_rows(Unwinder *unwinder, const struct table_request *request, uint32_t start,
			 uint32_t end, row_visitor *visitor, void *context)
{
	const Table *table = unwind_cache_find(unwinder->tables, request);
	if (!table)
		return false;
	if (start >= table->end) {
		visitor(context, start, &(struct rule){ RULE_NONE }, (struct span){ 0 });
		return true;
	}
	const struct row *row = &table->rows[table->blocks[start >> table->block_bits]];
	while (row[1].offset <= start)
		row++;
	for (; row->offset < end; row++) {
		struct rule rule = table_rule(table, row->rule);
		visitor(context, MAX(row->offset, start), &rule,
			rule.cfa.kind == REG_RULE_VAL_EXPRESSION ? table_expression(table, rule.cfa)
								 : (struct span){ 0 });
		if (row->offset == table->end)
			break;
	}
	return true;
}
