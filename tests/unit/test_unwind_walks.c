/* Walks of made-up stacks through made-up processes and binaries. */
#include <dwarf.h>
#include <elf.h>
#include <sys/mman.h>

#include "agent/unwind/rule_source.h"
#include "agent/unwind/unwinder.h"
#include "shared/files.h"
#include "shared/perf/mappings.h"
#include "shared/symbols/source_module.h"
#include "tests/unit/unit.h"

#define LIBRARY UINT64_C(0xffff80000000)
#define STACK UINT64_C(0xffffc0000000)
#define SIGNATURE UINT64_C(0x5a000000000000)

enum {
	PROGRAM = 0x400000,
	SIZE = TABLE_PAGE_SIZE,
	NOP = 0x90,
	RET = 0xc3,
	TEXT = SIZE,           /* the offset of a binary's code */
	END = TEXT + 2 * SIZE, /* where its .eh_frame starts */
};

struct scene {
	struct process process;
	Unwinder *unwinder;
	int fd; /* of every module, or -1 */
	uint64_t time;
};

static int open_binary(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd)
{
	assert_true(mapping && mapping_has_file(mapping));
	return dup(((struct scene *)context)->fd);
}

static int set_up(void **state)
{
	struct scene *scene = *state = g_new0(struct scene, 1);
	scene->unwinder = unwinder_new(NULL, (struct code_opener){ open_binary, scene });
	scene->fd = -1;
	return 0;
}

static int tear_down(void **state)
{
	struct scene *scene = *state;
	mapping_tree_clear(&scene->process.mappings);
	unwinder_free(scene->unwinder);
	close(scene->fd);
	g_free(scene);
	return 0;
}

static void map_jit_code(struct scene *scene, uint64_t start)
{
	scene->process.version++;
	process_map(&scene->process,
		    &(struct mmap_record){ .start = start, .size = SIZE, .path = "//anon" }, 99);
}

static void map_text(struct scene *scene, uint64_t start, const char *path, unsigned id)
{
	struct mmap_record mmap = { .start = start,
				    .size = SIZE,
				    .pgoff = TEXT,
				    .path = path,
				    .module = module_id_make(MODULE_BUILD_ID, &id, sizeof(id)) };
	scene->process.version++;
	process_map(&scene->process, &mmap, 99);
}

/* For x86-64, with two pages of filler as code, and an .eh_frame of zeros without a list. */
static void make_binary(struct scene *scene, uint8_t filler, size_t eh_frame_size)
{
	struct head {
		Elf64_Ehdr file;
		Elf64_Phdr segments[4];
		uint8_t eh_frame_hdr[8];
	} head = {
		{ ELFMAG "\2\1\1", ET_DYN, EM_X86_64, EV_CURRENT, .e_phoff = sizeof(Elf64_Ehdr),
		  .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 4 },
		{ { PT_LOAD, PF_R, .p_filesz = sizeof(head) },
		  { PT_LOAD, PF_X, TEXT, TEXT, .p_filesz = END - TEXT },
		  { PT_LOAD, PF_R, END, END, .p_filesz = eh_frame_size },
		  { PT_GNU_EH_FRAME, .p_vaddr = offsetof(struct head, eh_frame_hdr),
		    .p_filesz = sizeof(head.eh_frame_hdr) } },
		{ 1, DW_EH_PE_udata4, DW_EH_PE_omit, DW_EH_PE_omit },
	};
	store_u32(head.eh_frame_hdr + 4, END);
	g_autofree uint8_t *bytes = g_malloc0(END + eh_frame_size);
	memcpy(bytes, &head, sizeof(head));
	memset(bytes + TEXT, filler, END - TEXT);
	scene->fd = memfd_create("binary", MFD_CLOEXEC);
	assert_ok(fd_write_all(scene->fd, (struct span){ bytes, END + eh_frame_size }, "binary"));
}

static struct unwound walk_stack(struct scene *scene, const struct architecture *architecture,
				 uint64_t pc, struct span stack)
{
	struct unwind_start start = { architecture, .interrupted = true,
				      .stack = { STACK, stack, architecture->word_size } };
	registers_set(&start.registers, architecture->pc, pc);
	registers_set(&start.registers, architecture->sp, STACK);
	registers_set(&start.registers, architecture->fp, STACK);
	return unwinder_continue(scene->unwinder, &scene->process, scene->time, &start);
}

/* The frame pointer leads to one record, which holds caller and ends the chain. */
static struct unwound walk(struct scene *scene, const struct architecture *architecture,
			   uint64_t pc, uint64_t caller)
{
	const uint64_t stack[] = { 0, caller };
	return walk_stack(scene, architecture, pc,
			  (struct span){ (const uint8_t *)stack, sizeof(stack) });
}

static void test_the_address_mask_covers_the_highest_code(void **state)
{
	struct scene *scene = *state;
	map_jit_code(scene, PROGRAM);
	map_jit_code(scene, SOURCE_ADDRESS_START);
	for (unsigned bits = 39; bits <= 52; bits++) {
		uint64_t mask = (UINT64_C(1) << bits) - 1;
		map_jit_code(scene, mask + 1 - SIZE);
		assert_int_equal(process_address_mask(&scene->process, &architecture_arm64), mask);
	}
	assert_int_equal(process_address_mask(&scene->process, &architecture_x86_64), UINT64_MAX);
}

static void test_a_process_with_managed_frames_loses_its_signatures_too(void **state)
{
	struct scene *scene = *state;
	map_jit_code(scene, PROGRAM);
	map_jit_code(scene, LIBRARY);
	map_jit_code(scene, SOURCE_ADDRESS_START);
	struct unwound unwound = walk(scene, &architecture_arm64, PROGRAM, SIGNATURE | LIBRARY | 8);
	assert_int_equal(unwound.count, 2);
	assert_int_equal(unwound.pcs[1], LIBRARY | 8);
	assert_true(unwound.whole);
}

static void test_no_word_of_the_stack_becomes_a_managed_frame(void **state)
{
	struct scene *scene = *state;
	map_jit_code(scene, PROGRAM);
	map_jit_code(scene, SOURCE_ADDRESS_START);
	struct unwound unwound =
		walk(scene, &architecture_x86_64, PROGRAM, SOURCE_ADDRESS_START + 8);
	assert_int_equal(unwound.count, 1);
	assert_false(unwound.whole);
}

static void test_a_stack_through_a_missing_file_is_marked(void **state)
{
	struct scene *scene = *state;
	map_jit_code(scene, PROGRAM);
	map_text(scene, LIBRARY, "/gone", 1);
	struct unwound unwound = walk(scene, &architecture_x86_64, LIBRARY, PROGRAM + 8);
	assert_int_equal(unwound.count, 2);
	assert_false(unwound.whole);
	assert_int_equal(unwound.cause, CUT_NO_TABLE);

	map_text(scene, LIBRARY, "[vdso]", 2);
	assert_true(walk(scene, &architecture_x86_64, LIBRARY, PROGRAM + 8).whole);
}

static void test_padding_at_the_end_of_a_mapping_leads_to_no_other_code(void **state)
{
	struct scene *scene = *state;
	make_binary(scene, NOP, 0);
	map_text(scene, PROGRAM, "/program", 1);
	walk(scene, &architecture_x86_64, PROGRAM, 0);
	unwinder_close_idle_files(scene->unwinder, FILE_KEPT_OPEN_NS);
	struct unwound unwound = walk(scene, &architecture_x86_64, PROGRAM + SIZE - 1, 0);
	assert_int_equal(unwound.count, 1);
	assert_false(unwound.whole);
}

/* Only the rule for a lone `ret` finds the zero at sp, which ends the stack. */
static bool has_rules(struct scene *scene, const struct architecture *architecture)
{
	return walk(scene, architecture, PROGRAM, 0).whole;
}

static void test_each_architecture_has_its_own_rules(void **state)
{
	struct scene *scene = *state;
	make_binary(scene, RET, 0);
	map_text(scene, PROGRAM, "/program", 1);
	assert_false(has_rules(scene, &architecture_i386));
	assert_true(has_rules(scene, &architecture_x86_64));
	assert_int_equal(walk(scene, &architecture_i386, PROGRAM, 0).cause, CUT_NO_TABLE);
}

/* As OpenSSL's SHA-2, all of the code keeps the CFA less 8 in the word below sp. */
static void make_red_zone_binary(struct scene *scene)
{
	static const struct {
		uint32_t cie_length, cie_id;
		uint8_t version, augmentation, code_factor, data_factor, return_register,
			expression[7], return_rule[4];
		uint32_t fde_length, cie_distance;
		uint64_t start, size;
	} cfi = { 20,
		  0,
		  1,
		  0,
		  1,
		  0x78,
		  16,
		  { DW_CFA_def_cfa_expression, 5, DW_OP_breg7, 0x78, DW_OP_deref, DW_OP_plus_uconst,
		    8 },
		  { DW_CFA_offset + 16, 1 },
		  20,
		  28,
		  TEXT,
		  SIZE };
	make_binary(scene, RET, sizeof(cfi));
	assert_int_equal(pwrite(scene->fd, &cfi, sizeof(cfi), END), sizeof(cfi));
}

static void test_only_the_first_frame_is_searched_for_its_red_zone(void **state)
{
	struct scene *scene = *state;
	make_red_zone_binary(scene);
	map_text(scene, PROGRAM, "/program", 1);
	map_jit_code(scene, LIBRARY);
	const uint64_t words[] = { 0, PROGRAM + 8, STACK + 24, LIBRARY + 8 };
	struct span stack = { (const uint8_t *)words, sizeof(words) };
	assert_int_equal(walk_stack(scene, &architecture_x86_64, PROGRAM, stack).pcs[1],
			 LIBRARY + 8);
	assert_int_equal(walk_stack(scene, &architecture_x86_64, LIBRARY, stack).count, 2);
}

static void test_opening_binaries_is_bounded_too(void **state)
{
	enum {
		EH_FRAME_SIZE = 1 << 20,
		FILES = 20
	};
	struct scene *scene = *state;
	make_binary(scene, RET, EH_FRAME_SIZE);
	unsigned served = 0;
	for (unsigned id = 0; id < FILES; id++) {
		map_text(scene, PROGRAM, "/program", id);
		served += has_rules(scene, &architecture_x86_64);
	}
	assert_in_range(served, 1, FILES - 1);
	scene->time += 10 * NS_PER_SECOND;
	assert_true(has_rules(scene, &architecture_x86_64));
}

static void test_a_page_without_code_has_a_cost(void **state)
{
	struct scene *scene = *state;
	make_binary(scene, RET, 0);
	size_t opening = 0, building = 0;
	g_autoptr(RuleSource) source =
		rule_source_open(scene->fd, -1, &architecture_x86_64, &opening);
	table_free(rule_source_build(source, scene->fd, 0, true, &building));
	assert_true(opening > 0 && building > 0);
}

#define WALK_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WALK_TEST(test_the_address_mask_covers_the_highest_code),
		WALK_TEST(test_a_process_with_managed_frames_loses_its_signatures_too),
		WALK_TEST(test_no_word_of_the_stack_becomes_a_managed_frame),
		WALK_TEST(test_a_stack_through_a_missing_file_is_marked),
		WALK_TEST(test_padding_at_the_end_of_a_mapping_leads_to_no_other_code),
		WALK_TEST(test_each_architecture_has_its_own_rules),
		WALK_TEST(test_only_the_first_frame_is_searched_for_its_red_zone),
		WALK_TEST(test_opening_binaries_is_bounded_too),
		WALK_TEST(test_a_page_without_code_has_a_cost),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
