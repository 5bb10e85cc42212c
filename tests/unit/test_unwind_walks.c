/* Walks of made-up stacks through made-up processes. */
#include "agent/unwind/unwinder.h"
#include "shared/perf/mappings.h"
#include "shared/symbols/source_module.h"
#include "tests/unit/unit.h"

#define LIBRARY UINT64_C(0xffff80000000)
#define STACK UINT64_C(0xffffc0000000)
#define SIGNATURE UINT64_C(0x5a000000000000)

enum {
	PROGRAM = 0x400000,
	SIZE = 0x10000,
};

struct scene {
	struct process process;
	Unwinder *unwinder;
};

static int open_nothing(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd)
{
	return -1;
}

static int set_up(void **state)
{
	struct scene *scene = *state = g_new0(struct scene, 1);
	scene->unwinder = unwinder_new(NULL, (struct code_opener){ open_nothing });
	return 0;
}

static int tear_down(void **state)
{
	struct scene *scene = *state;
	mapping_tree_clear(&scene->process.mappings);
	unwinder_free(scene->unwinder);
	g_free(scene);
	return 0;
}

static void map_jit_code(struct scene *scene, uint64_t start)
{
	scene->process.version++;
	process_map(&scene->process,
		    &(struct mmap_record){ .start = start, .size = SIZE, .path = "//anon" }, 99);
}

/* The frame pointer leads to one record, which holds caller and ends the chain. */
static struct unwound walk(struct scene *scene, const struct architecture *architecture,
			   uint64_t pc, uint64_t caller)
{
	const uint64_t stack[] = { 0, caller };
	struct unwind_start start = {
		architecture, .interrupted = true,
		.stack = { STACK, { (const uint8_t *)stack, sizeof(stack) }, sizeof(*stack) }
	};
	registers_set(&start.registers, architecture->pc, pc);
	registers_set(&start.registers, architecture->sp, STACK);
	registers_set(&start.registers, architecture->fp, STACK);
	return unwinder_continue(scene->unwinder, &scene->process, 0, &start);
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

#define WALK_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WALK_TEST(test_the_address_mask_covers_the_highest_code),
		WALK_TEST(test_a_process_with_managed_frames_loses_its_signatures_too),
		WALK_TEST(test_no_word_of_the_stack_becomes_a_managed_frame),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
