#include "agent/unwind/unwinder.h"

#include <elf.h>

#include "agent/unwind/walks.h"
#include "shared/symbols/source_module.h"

struct unwinder {
	const struct architecture *host;
	UnwindCache *tables;
	Walks *walks;
	GByteArray *callchain;
};

Unwinder *unwinder_new(const struct architecture *host, struct code_opener opener)
{
	Unwinder *unwinder = g_new0(Unwinder, 1);
	unwinder->host = host;
	unwinder->tables = unwind_cache_new(opener, UNWIND_CACHE_SIZE);
	unwinder->walks = walks_new(unwinder->tables);
	unwinder->callchain = g_byte_array_new();
	return unwinder;
}

void unwinder_free(Unwinder *unwinder)
{
	if (!unwinder)
		return;
	g_free(unwinder->walks);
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

struct unwound unwinder_continue(Unwinder *unwinder, const struct process *process, uint64_t time,
				 const struct unwind_start *start)
{
	return walks_run(unwinder->walks, process, time, start);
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

/* A signature takes the bits above the address space, near whose top the kernel maps the vDSO. */
uint64_t process_address_mask(const struct process *process,
			      const struct architecture *architecture)
{
	if (architecture->elf_machine != EM_AARCH64)
		return UINT64_MAX;
	for (uint64_t mask = UINT32_MAX;;) {
		const struct mapping *above = mapping_tree_next(&process->mappings, mask + 1);
		if (!above || above->end > SOURCE_ADDRESS_START)
			return mask;
		mask = UINT64_MAX >> __builtin_clzll(above->end - 1);
	}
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
