/* The rules by which records change threads and mappings. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/unit/pipeline_rig.h"

static const char *path_at(const Rig *rig, uint32_t pid, uint64_t address)
{
	const struct process *process = machine_find_process(rig->uncut, pid);
	const struct mapping *mapping = process ? process_find_mapping(process, address) : NULL;
	return mapping ? mapping->path : "";
}

static void test_covered_mapping_leaves_its_rests(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	rig_mmap(rig, 1, 0x1000, 0x3000, "/wide");
	rig_mmap(rig, 1, 0x2000, 0x1000, "/patch");
	assert_string_equal(path_at(rig, 1, 0xfff), "");
	assert_string_equal(path_at(rig, 1, 0x1fff), "/wide");
	assert_string_equal(path_at(rig, 1, 0x2000), "/patch");
	assert_string_equal(path_at(rig, 1, 0x4000), "");

	const struct process *process = machine_find_process(rig->uncut, 1);
	assert_int_equal(0x3000 - mapping_bias(process_find_mapping(process, 0x3000)), 0x2000);
	assert_true(process_overlaps(process, 0, 0x1001));
	assert_false(process_overlaps(process, 0, 0x1000) || process_overlaps(process, 0x4000, 1));
}

static void test_fork_copies_and_exec_drops(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	rig_comm(rig, 1, 1, "parent", false);
	rig_mmap(rig, 1, 0x1000, 0x1000, "/parent");
	rig_fork(rig, 1, 1, 2, 2);
	rig_fork(rig, 1, 1, 3, 3);
	rig_mmap(rig, 1, 0x1000, 0x1000, "/later");
	rig_comm(rig, 3, 3, "new", true);
	assert_string_equal(machine_find_thread(rig->uncut, 2)->comm, "parent");
	assert_string_equal(path_at(rig, 1, 0x1000), "/later");
	assert_string_equal(path_at(rig, 2, 0x1000), "/parent");
	assert_string_equal(path_at(rig, 3, 0x1000), "");
}

static void test_thread_outlives_its_exit_briefly(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	rig_mmap(rig, 1, 0x1000, 0x1000, "/a");
	rig_exit(rig, 1, 1);
	rig->time += EXIT_GRACE_NS;
	rig_exit(rig, 9, 9);
	assert_string_equal(path_at(rig, 1, 0x1000), "/a");
	rig->time++;
	rig_exit(rig, 9, 9);
	assert_null(machine_find_thread(rig->uncut, 1));
	assert_null(machine_find_process(rig->uncut, 1));
}

static void test_reused_pid_disowns_the_old_threads(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	rig_comm(rig, 1, 2, "old", false);
	rig_fork(rig, 5, 5, 1, 1);
	const struct thread *thread = machine_thread(rig->uncut, 1, 2);
	assert_string_equal(thread->comm, ":2");
	assert_ptr_equal(thread->process, machine_find_process(rig->uncut, 1));
	assert_string_equal(machine_thread(rig->uncut, 0, 0)->comm, "swapper");
}

static void test_old_kernel_mapping_keeps_one_piece(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	rig_mmap(rig, PERF_NO_ID, KERNEL_TEXT, UINT64_MAX - KERNEL_TEXT, KERNEL_MAP_NAME "_text");
	rig_mmap(rig, PERF_NO_ID, KERNEL_TEXT + 0x5000, 0x1000, "[module]");
	const struct process *kernel = machine_kernel(rig->uncut);
	assert_int_equal(kernel->mappings.count, 2);
	assert_int_equal(mapping_bias(process_find_mapping(kernel, KERNEL_TEXT + 1)), KERNEL_TEXT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_covered_mapping_leaves_its_rests),
		cmocka_unit_test(test_fork_copies_and_exec_drops),
		cmocka_unit_test(test_thread_outlives_its_exit_briefly),
		cmocka_unit_test(test_reused_pid_disowns_the_old_threads),
		cmocka_unit_test(test_old_kernel_mapping_keeps_one_piece),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
