/* The rows of real binaries against libdw's, and what bad CFI may cost. */
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <link.h>

#include "agent/symbols/eh_frame.h"
#include "agent/unwind/cfi_rows.h"
#include "agent/unwind/rule_source.h"
#include "agent/unwind/stubs.h"
#include "shared/files.h"
#include "tests/unit/unit.h"

static struct rule rule_at(const Table *table, uint64_t offset)
{
	return table_rule(table, table_search(table, offset)->rule);
}

static void assert_same_cfa(const Table *table, struct reg_rule reg_rule, Dwarf_Frame *frame)
{
	Dwarf_Op *ops;
	size_t count;
	assert_int_equal(dwarf_frame_cfa(frame, &ops, &count), 0);
	if (ops[0].atom == DW_OP_bregx) {
		assert_int_equal(reg_rule.kind, REG_RULE_REGISTER);
		assert_int_equal(reg_rule.reg, ops[0].number);
		assert_int_equal(reg_rule.offset, ops[0].number2);
	} else {
		assert_int_equal(reg_rule.kind, REG_RULE_VAL_EXPRESSION);
		assert_int_equal(table_expression(table, reg_rule).data[ops[count - 1].offset],
				 ops[count - 1].atom);
	}
}

/* libdw words every rule as an expression. It calls some registers undefined by default. */
static void assert_same_reg_rule(const Table *table, struct reg_rule reg_rule, Dwarf_Frame *frame,
				 int reg)
{
	Dwarf_Op capacity[3], *ops;
	size_t count;
	assert_int_equal(dwarf_frame_register(frame, reg, capacity, &ops, &count), 0);
	if (count == 0) {
		assert_true(reg_rule.kind == REG_RULE_SAME_VALUE ||
			    reg_rule.kind == REG_RULE_UNDEFINED ||
			    (!ops && reg_rule.kind == REG_RULE_REGISTER && reg_rule.reg == reg));
	} else if (ops[0].atom == DW_OP_regx) {
		assert_int_equal(reg_rule.kind, REG_RULE_REGISTER);
		assert_int_equal(reg_rule.reg, ops[0].number);
	} else if (ops == capacity) {
		assert_int_equal(reg_rule.kind, ops[count - 1].atom == DW_OP_stack_value
							? REG_RULE_VAL_OFFSET
							: REG_RULE_OFFSET);
		assert_int_equal(reg_rule.offset, count > 1 ? ops[1].number : 0);
	} else if (reg_rule.kind == REG_RULE_AT_REGISTER) {
		assert_int_equal(count, 2);
		assert_int_equal(DW_OP_breg0 + reg_rule.reg, ops[1].atom);
		assert_int_equal(reg_rule.offset, ops[1].number);
	} else {
		assert_int_equal(reg_rule.kind, ops[count - 1].atom == DW_OP_stack_value
							? REG_RULE_VAL_EXPRESSION
							: REG_RULE_EXPRESSION);
		assert_int_equal(table_expression(table, reg_rule).data[0], ops[1].atom);
	}
}

/* Returns the end of libdw's row, which holds the address. */
static uint64_t assert_same_row(const Table *table, uint64_t address, uint64_t bias,
				Dwarf_Frame *frame)
{
	const struct architecture *architecture = architecture_native();
	Dwarf_Addr end;
	bool signal;
	int return_register = dwarf_frame_info(frame, NULL, &end, &signal);
	struct rule rule = rule_at(table, address - bias);
	if (signal && rule.kind == RULE_KERNEL_SIGNAL)
		return end;
	if ((end - 1 - bias) >> TABLE_PAGE_BITS == (address - bias) >> TABLE_PAGE_BITS &&
	    rule_at(table, end - 1 - bias).kind != RULE_NO_CALL)
		assert_ptr_equal(table_search(table, end - 1 - bias),
				 table_search(table, address - bias));
	assert_int_equal(rule.kind, signal ? RULE_SIGNAL : RULE_CALL);
	assert_same_cfa(table, rule.cfa, frame);
	assert_same_reg_rule(table, rule.saved[SAVED_RETURN], frame, return_register);
	assert_same_reg_rule(table, rule.saved[SAVED_FP], frame, architecture->fp);
	assert_same_reg_rule(table, rule.saved[SAVED_BASE], frame, architecture->base);
	return end;
}

/* The PLT has plain rows in place of the linker's expression. */
static size_t compare_segment(RuleSource *source, int fd, Elf *elf, const ElfW(Phdr) * segment)
{
	Dwarf_CFI *cfi = dwarf_getcfi_elf(elf);
	struct plts plts = stubs_find_plts(elf);
	g_autoptr(Table) table = NULL;
	uint64_t bias = segment->p_vaddr - segment->p_offset;
	size_t rows = 0, cost = 0;
	for (uint64_t at = segment->p_vaddr; at < segment->p_vaddr + segment->p_filesz;) {
		g_autofree Dwarf_Frame *frame = NULL;
		if (at - plts.sections[0].address < plts.sections[0].size ||
		    dwarf_cfi_addrframe(cfi, at, &frame) != 0) {
			at += 4;
			continue;
		}
		if (!table || at - bias - table->rows[0].offset >= TABLE_PAGE_SIZE) {
			table_free(table);
			table = rule_source_build(source, fd, (at - bias) >> TABLE_PAGE_BITS, true,
						  &cost);
		}
		at = assert_same_row(table, at, bias, frame);
		rows++;
	}
	dwarf_cfi_end(cfi);
	return rows;
}

static int compare_library(struct dl_phdr_info *library, size_t size, void *rows)
{
	if (!g_regex_match_simple("/(libc\\.|libglib|ld-linux)", library->dlpi_name, 0, 0))
		return 0;
	g_auto(Fd) fd = open(library->dlpi_name, O_RDONLY | O_CLOEXEC);
	g_autoptr(RuleSource) source =
		rule_source_open(fd, -1, architecture_native(), &(size_t){ 0 });
	g_autoptr(Elf) elf = NULL;
	assert_non_null(source);
	assert_ok(elf_file_open(fd, &elf));
	for (int i = 0; i < library->dlpi_phnum; i++)
		if (library->dlpi_phdr[i].p_type == PT_LOAD && library->dlpi_phdr[i].p_flags & PF_X)
			*(size_t *)rows += compare_segment(source, fd, elf, &library->dlpi_phdr[i]);
	return 0;
}

static void test_rows_are_those_of_libdw(void **state)
{
	size_t rows = 0;
	if (!architecture_native())
		skip();
	dl_iterate_phdr(compare_library, &rows);
	print_message("%zu rows\n", rows);
	assert_true(rows > 20000);
}

static void test_the_listed_functions_are_those_of_libdw(void **state)
{
	g_auto(Fd) fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	g_autoptr(Elf) elf = NULL;
	assert_ok(elf_file_open(fd, &elf));
	g_auto(FunctionList) list = function_list_load(elf, fd);
	GElf_Shdr section;
	Elf_Data *data = elf_getdata(elf_section_named(elf, ".eh_frame", &section), NULL);
	assert_int_equal(eh_frame_hdr_read(elf, fd).eh_frame, section.sh_addr);
	assert_true(list.count > 100);
	for (uint32_t i = 0; i + 1 < list.count; i++) {
		struct function_extent function = function_list_at(&list, i);
		Dwarf_CFI_Entry entry;
		Dwarf_Off next;
		assert_int_equal(dwarf_next_cfi((unsigned char *)elf_getident(elf, NULL), data,
						true, function.fde - section.sh_addr, &next,
						&entry),
				 0);
		/* An FDE starts with the distance to its function, and the function's size. */
		uint64_t field = section.sh_addr + (entry.fde.start - (uint8_t *)data->d_buf);
		uint32_t size = load_u32(entry.fde.start + sizeof(int32_t));
		assert_int_equal(function.address, field + (int32_t)load_u32(entry.fde.start));
		assert_true(!size ||
			    function_list_find(&list, function.address + size - 1).index == i);
	}
	assert_int_equal(function_list_find(&list, 0).size, 0);
}

/* Of one x86-64 function of 1 GiB, at offset 0. */
static Table *table_of(struct span instructions)
{
	static const uint8_t initial[] = { DW_CFA_def_cfa, 7, 8, DW_CFA_offset + 16, 1 };
	struct cie cie = { &architecture_x86_64, .code_factor = 1, .data_factor = -8,
			   .return_register = 16, .instructions = { initial, sizeof(initial) } };
	TableBuilder *builder = table_builder_new(0);
	cfi_add_rows(builder, &cie, &(struct fde){ 0, 1 << 30, instructions }, 0);
	return table_builder_finish(builder);
}

static Table *table_of_repeats(const uint8_t *instructions, size_t size, size_t count)
{
	g_autoptr(GByteArray) all = g_byte_array_new();
	for (size_t i = 0; i < count; i++)
		put_bytes(all, instructions, size);
	return table_of(span_of_array(all));
}

static void test_a_huge_register_number_costs_nothing(void **state)
{
	static const uint8_t code[] = { DW_CFA_offset_extended, 0xff, 0xff, 0xff, 0xff, 0x07, 2 };
	g_autoptr(Table) table = table_of((struct span){ code, sizeof(code) });
	assert_int_equal(rule_at(table, 100).saved[SAVED_RETURN].offset, -8);
	assert_true(table->memory < 1000);
}

static void test_rows_end_where_too_many_states_are_remembered(void **state)
{
	static const uint8_t code[] = { DW_CFA_remember_state, DW_CFA_advance_loc + 1 };
	g_autoptr(Table) table = table_of_repeats(code, sizeof(code), 100000);
	assert_int_equal(rule_at(table, 15).kind, RULE_CALL);
	assert_int_equal(rule_at(table, 16).kind, RULE_NONE);
}

static void test_a_page_may_have_a_row_for_every_byte(void **state)
{
	static const uint8_t code[] = { DW_CFA_def_cfa_offset, 16, DW_CFA_advance_loc + 1,
					DW_CFA_def_cfa_offset, 24, DW_CFA_advance_loc + 1 };
	g_autoptr(Table) table = table_of_repeats(code, sizeof(code), TABLE_PAGE_SIZE);
	for (uint32_t offset = 0; offset < TABLE_PAGE_SIZE; offset++)
		assert_int_equal(rule_at(table, offset).cfa.offset, offset % 2 ? 24 : 16);
	assert_true(table->memory < 600 << 10);
}

static void test_rules_past_the_limit_are_left_out(void **state)
{
	static const uint8_t code[] = { DW_CFA_def_cfa_expression, 2, DW_OP_breg7, 8,
					DW_CFA_advance_loc + 1 };
	g_autoptr(Table) table = table_of_repeats(code, sizeof(code), 2 * (size_t)TABLE_RULES_MAX);
	assert_int_equal(rule_at(table, TABLE_RULES_MAX - 1).cfa.kind, REG_RULE_VAL_EXPRESSION);
	assert_int_equal(rule_at(table, TABLE_RULES_MAX).kind, RULE_NONE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_rows_are_those_of_libdw),
		cmocka_unit_test(test_the_listed_functions_are_those_of_libdw),
		cmocka_unit_test(test_a_huge_register_number_costs_nothing),
		cmocka_unit_test(test_rows_end_where_too_many_states_are_remembered),
		cmocka_unit_test(test_a_page_may_have_a_row_for_every_byte),
		cmocka_unit_test(test_rules_past_the_limit_are_left_out),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
