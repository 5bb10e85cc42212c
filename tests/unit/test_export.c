/* The parts of the merged perf.data keep hosts apart: pids, kernels and the layouts of samples. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "collector/export/perf_data/kernel_space.h"
#include "collector/export/perf_data/pid_map.h"
#include "collector/export/perf_data/widen.h"
#include "shared/perf/alias.h"

#define TEXT UINT64_C(0xffffffff81000000)

static void test_pids_stay_apart_on_thousands_of_hosts(void **state)
{
	static const uint32_t ids[] = { 1, PID_STRIDE + 1, PID_STRIDE / 2, UINT32_MAX };
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	PidMap *pids = pid_map_new();

	for (uint32_t host = 0; host < 3000; host++) {
		for (size_t i = 0; i < G_N_ELEMENTS(ids); i++) {
			uint32_t number = pid_map_translate(pids, host, ids[i]);

			assert_true(host == 0 ? number == ids[i] : number <= INT32_MAX);
			assert_true(g_hash_table_add(seen, GUINT_TO_POINTER(number)));
			assert_int_equal(pid_map_translate(pids, host, ids[i]), number);
		}
	}
	pid_map_free(pids);
}

static void test_aliases_come_off_again(void **state)
{
	static const char *const paths[][2] = {
		{ KERNEL_MAP_NAME "_text", "/[kernel-abcd]" },
		{ "[ext4]", "/[ext4-abcd]" },
		{ "/lib/snd-hda.ko.xz", "/perfleet-abcd//lib/snd-hda.ko.xz/[snd_hda-abcd]" },
		{ "bpf_prog_1", "/perfleet-abcd/bpf_prog_1/[bpf_prog_1-abcd]" },
	};
	const struct module_id module = module_id_make(MODULE_BUILD_ID, "\xab\xcd", 2);

	for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
		g_autofree char *alias = kernel_alias(paths[i][0], &module);
		struct mmap_record mmap = { .pid = PERF_NO_ID, .module = module, .path = alias };
		g_autofree char *own = mmap_record_unalias(&mmap);

		assert_string_equal(alias, paths[i][1]);
		assert_string_equal(own, paths[i][0]);
		assert_null(mmap_record_unalias(&mmap));
	}

	struct mmap_record other = { .pid = 1, .module = module, .path = "/perfleet-1234/[vdso]" };
	assert_null(mmap_record_unalias(&other));
}

static Machine *host_with_kernel(KernelSpace *space, const char *id, uint64_t start, uint64_t size,
				 uint64_t text)
{
	const struct mmap_record mmap = { .misc = PERF_RECORD_MISC_KERNEL,
					  .pid = PERF_NO_ID,
					  .start = start,
					  .size = size,
					  .pgoff = text,
					  .module = module_id_make(MODULE_BUILD_ID, id, strlen(id)),
					  .path = KERNEL_MAP_NAME "_text" };
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	Machine *machine = machine_new();
	struct record record;

	mmap_record_write(bytes, &mmap, &(struct sample_id){ 0 });
	struct cursor records = cursor_over(span_of_array(bytes));
	assert_null(record_next(&records, &record));
	assert_null(machine_apply(machine, &record));
	assert_null(kernel_space_add(space, &record));
	return machine;
}

/* Old perf maps the kernel from 0, or to the end of memory; without privileges, over all of it. */
static void test_kernels_mapped_over_everything_find_room(void **state)
{
	KernelSpace *space = kernel_space_new();
	Machine *hosts[] = {
		host_with_kernel(space, "hidden", 0, UINT64_MAX, 0),
		host_with_kernel(space, "from zero", 0, TEXT + 0x1000000, TEXT),
		host_with_kernel(space, "to the end", TEXT, UINT64_MAX - TEXT, TEXT),
	};
	uint64_t moved[G_N_ELEMENTS(hosts)];

	assert_null(kernel_space_finish(space));
	for (size_t i = 0; i < G_N_ELEMENTS(hosts); i++) {
		struct kernel_move move = { 0 };

		moved[i] = kernel_space_move(space, machine_kernel(hosts[i]), TEXT + 8, &move);
		assert_true(TEXT + 16 - move.start < move.size);
		assert_int_equal(TEXT + 8 + move.shift, moved[i]);
		machine_free(hosts[i]);
	}
	assert_int_equal(moved[1], TEXT + 8);
	assert_true(moved[0] != moved[1] && moved[0] != moved[2] && moved[1] != moved[2]);
	kernel_space_free(space);
}

static void test_widening_keeps_each_field_in_its_place(void **state)
{
	const struct event narrow = {
		.attr = { .sample_type = NORMAL_SAMPLE_FIELDS | PERF_SAMPLE_BRANCH_STACK |
					 PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_PHYS_ADDR |
					 PERF_SAMPLE_CODE_PAGE_SIZE,
			  .sample_regs_intr = 0x5 }
	};
	struct event wide = { .attr = { .sample_type = NORMAL_SAMPLE_FIELDS | PERF_SAMPLE_WEIGHT |
						       PERF_SAMPLE_DATA_PAGE_SIZE,
					.branch_sample_type = PERF_SAMPLE_BRANCH_HW_INDEX,
					.sample_regs_intr = 0x2 } };
	const uint64_t branches[] = { 1, 10, 11, 12 }, details[] = { 2, 20, 22, 30 }, page = 4096;
	const uint64_t expected[] = { 1, UINT64_MAX, 10, 11, 12, 0, 2, 20, 0, 22, 30, 0, 4096 };
	const struct sample sample = { .event = &narrow,
				       .branches = { (const uint8_t *)branches, sizeof(branches) },
				       .details = { (const uint8_t *)details, sizeof(details) },
				       .page_sizes = { (const uint8_t *)&page, sizeof(page) } };
	const size_t after_cpu = NORMAL_SAMPLE_TIME + 2 * sizeof(uint64_t);
	g_autoptr(GByteArray) out = g_byte_array_new();

	attr_widen(&wide.attr, &narrow.attr);
	assert_null(sample_write_wide(out, &sample, &wide));
	assert_int_equal(out->len, after_cpu + sizeof(expected));
	assert_memory_equal(out->data + after_cpu, expected, sizeof(expected));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_pids_stay_apart_on_thousands_of_hosts),
		cmocka_unit_test(test_aliases_come_off_again),
		cmocka_unit_test(test_kernels_mapped_over_everything_find_room),
		cmocka_unit_test(test_widening_keeps_each_field_in_its_place),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
