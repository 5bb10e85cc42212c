/* Processes with many mappings: their tree, their records in chunks, and their eviction. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/pipeline/evictor.h"
#include "agent/pipeline/normal_form.h"
#include "agent/pipeline/stage.h"
#include "tests/unit/pipeline_rig.h"

#define PAGE UINT64_C(0x1000)
#define CHURN UINT64_C(0x100000000) /* where the many mappings lie */

enum {
	SERVER = 10
};

static void sample_at(Rig *rig, uint32_t pid, uint64_t address)
{
	rig_sample(rig, (struct rig_sample){ .pid = pid,
					     .callchain = WORDS(PERF_CONTEXT_USER, address) });
}

static uint64_t churn_page(uint64_t index)
{
	return CHURN - 2 * PAGE * index;
}

static void churn(Rig *rig, uint64_t first, uint64_t count, const char *path)
{
	for (uint64_t i = first; i < first + count; i++)
		rig_mmap(rig, SERVER, churn_page(i), PAGE, path);
}

/* The program is mapped, and each look shows it and the first page of churn. */
static uint64_t list_code(void *context, uint32_t pid, GArray *ranges)
{
	const struct address_range code[] = { { PAGE, 2 * PAGE }, { CHURN, CHURN + PAGE } };
	g_array_append_vals(ranges, code, G_N_ELEMENTS(code));
	return ((Rig *)context)->time + NS_PER_SECOND; /* the records lag */
}

static Rig *start_server(bool imported)
{
	Rig *rig = rig_new(4 << 20, 0);
	rig->stream->imported = imported;
	rig->options.hooks.list_code = imported ? NULL : list_code;
	rig_add_event(rig, "clock",
		      (struct perf_event_attr){ .sample_period = 1, .sample_type = RIG_FIELDS });
	rig_start(rig);
	rig_comm(rig, SERVER, SERVER, "server", true);
	rig_mmap(rig, SERVER, PAGE, PAGE, "/server");
	return rig;
}

static size_t count_mappings(const Rig *rig)
{
	return machine_find_process(pipeline_machine(rig->pipeline), SERVER)->mappings.count;
}

static unsigned count_in_head(const Rig *rig, unsigned chunk)
{
	return count_records(rig_chunk(rig, chunk)->parts.head, PERF_RECORD_MMAP2);
}

static void assert_pages(const struct process *process, const unsigned *expected, unsigned pages)
{
	size_t count = 0;
	for (unsigned page = 0; page < pages; page++) {
		const struct mapping *mapping = process_find_mapping(process, page * PAGE);
		assert_int_equal(mapping ? g_ascii_strtoull(mapping->path, NULL, 10) : 0,
				 expected[page]);
		count += mapping && mapping->start == page * PAGE;
	}
	assert_int_equal(process->mappings.count, count);
}

static void test_trees_that_share_nodes_agree_with_arrays(void **state)
{
	enum {
		PROCESSES = 5,
		PAGES = 400,
		WIDEST = 24
	};
	unsigned truth[PROCESSES][PAGES] = { 0 };
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	for (unsigned step = 1; step <= 20000; step++) {
		unsigned one = g_rand_int_range(random, 0, PROCESSES);
		unsigned first = g_rand_int_range(random, 0, PAGES - WIDEST);
		unsigned size = g_rand_int_range(random, 1, step % 50 ? 3 : WIDEST);
		g_autofree char *path = g_strdup_printf("%u", step);
		rig_mmap(rig, one + 1, first * PAGE, size * PAGE, path);
		for (unsigned page = first; page < first + size; page++)
			truth[one][page] = step;

		unsigned other = g_rand_int_range(random, 0, 10 * PROCESSES);
		if (other >= PROCESSES || other == one)
			continue;
		const struct process *replaced = machine_find_process(rig->uncut, other + 1);
		if (replaced)
			assert_pages(replaced, truth[other], PAGES);
		rig_fork(rig, one + 1, one + 1, other + 1, other + 1);
		memcpy(truth[other], truth[one], sizeof(truth[one]));
	}
}

static void test_live_chunks_hold_only_sampled_mappings(void **state)
{
	g_autoptr(Rig) rig = start_server(false);
	churn(rig, 0, 70000, "/dead");
	rig_mmap(rig, SERVER, 3 * PAGE, PAGE, "/new");
	for (int chunk = 0; chunk < 2; chunk++) {
		for (int i = 0; i < 100; i++)
			sample_at(rig, SERVER, i % 2 ? PAGE + 1 : 3 * PAGE + 1);
		rig_cut(rig);
	}
	assert_string_equal(rig_finish(rig), rig->uncut_lines->str);
	assert_non_null(strstr(rig->lines->str, "/new+1"));
	assert_int_equal(rig->chunks->len, 3);
	assert_int_equal(count_records(rig_chunk(rig, 0)->parts.body, PERF_RECORD_MMAP2), 2);
	assert_int_equal(count_in_head(rig, 1), 2);
}

static void test_forks_of_a_process_with_many_mappings(void **state)
{
	g_autoptr(Rig) rig = start_server(true);
	churn(rig, 0, 30000, "/plugin");
	for (uint32_t pid = 100; pid < 2100; pid++) {
		if (pid == 1100)
			rig_cut(rig);
		rig_fork(rig, SERVER, SERVER, pid, pid);
		rig_mmap(rig, pid, 3 * PAGE, PAGE, "/own");
		sample_at(rig, pid, churn_page(pid % 10) + 1);
	}
	assert_string_equal(rig_finish(rig), rig->uncut_lines->str);
	assert_int_equal(rig->chunks->len, 2);
	assert_int_equal(count_in_head(rig, 1), 10);
}

static void test_a_replaced_kernel_mapping_brings_no_others(void **state)
{
	g_autoptr(Rig) rig = start_server(false);
	for (uint64_t i = 0; i < 1000; i++)
		rig_mmap(rig, PERF_NO_ID, KERNEL_TEXT + 3 * PAGE * i, 3 * PAGE, "[old]");
	rig_cut(rig);
	rig_mmap(rig, PERF_NO_ID, KERNEL_TEXT + PAGE, PAGE, "[new]");
	rig_sample(rig, (struct rig_sample){ .pid = SERVER,
					     .callchain = WORDS(PERF_CONTEXT_KERNEL,
								KERNEL_TEXT + 2 * PAGE + 1) });
	assert_string_equal(rig_finish(rig), "1 clock server 10/10 1 [old]+2001\n");
	assert_int_equal(count_in_head(rig, 1), 1);
}

static void test_branches_and_data_addresses_keep_their_mappings(void **state)
{
	g_autoptr(Rig) rig = rig_new(0, 0);
	rig_add_event(rig, "clock",
		      (struct perf_event_attr){ .sample_period = 1,
						.sample_type = NORMAL_SAMPLE_FIELDS |
							       PERF_SAMPLE_ADDR |
							       PERF_SAMPLE_BRANCH_STACK });
	rig_start(rig);
	rig_comm(rig, SERVER, SERVER, "server", true);
	churn(rig, 0, 10, "/plugin");
	rig_cut(rig);

	g_autoptr(GByteArray) bytes = g_byte_array_new();
	record_begin(bytes, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER);
	/* The id, ip, thread, time, data address and CPU, then one branch. */
	put_span(bytes, WORDS(rig_id(0), churn_page(0), SERVER | (uint64_t)SERVER << 32, rig->time,
			      churn_page(1), 0, 1, churn_page(2), churn_page(3), 0));
	record_end(bytes, 0, NULL);
	struct record record = record_in(bytes);
	must(pipeline_push(rig->pipeline, &record, rig->time));
	rig_finish(rig);
	assert_int_equal(count_in_head(rig, 1), 4);
}

static void test_unmapped_code_is_forgotten_after_its_last_samples(void **state)
{
	g_autoptr(Rig) rig = start_server(false);
	churn(rig, 0, 1000, "/plugin");
	rig_cut(rig);
	rig->time += NS_PER_SECOND / 2;
	rig_cut(rig);
	sample_at(rig, SERVER, churn_page(999) + 1);
	rig_mmap(rig, SERVER, 3 * PAGE, PAGE, "/new");
	rig->time += NS_PER_SECOND;
	rig_cut(rig);
	assert_int_equal(count_mappings(rig), 3);

	sample_at(rig, SERVER, PAGE + 1);
	sample_at(rig, SERVER, CHURN + 1);
	sample_at(rig, SERVER, 3 * PAGE + 1);
	assert_string_equal(rig_finish(rig), rig->uncut_lines->str);
}

static void test_endless_churn_takes_bounded_memory(void **state)
{
	g_autoptr(Rig) rig = start_server(false);
	for (uint64_t round = 0; round < 50; round++) {
		churn(rig, 1000 * round, 1000, "/plugin");
		rig->time += 10 * NS_PER_SECOND;
		rig_cut(rig);
		assert_in_range(count_mappings(rig), 2, 1002);
	}
}

static void test_an_import_past_the_limit_keeps_old_used_and_new_code(void **state)
{
	g_autoptr(Rig) rig = start_server(true);
	const uint64_t half = EVICTOR_MAPPINGS_MAX / 2;
	churn(rig, 0, half, "//anon");
	rig_mmap(rig, SERVER, 3 * PAGE, PAGE, "/loaded-midway");
	sample_at(rig, SERVER, churn_page(7) + 1);
	churn(rig, half, half, "//anon");
	rig_cut(rig);
	assert_in_range(count_mappings(rig), 1, EVICTOR_MAPPINGS_MAX * 3 / 4);

	sample_at(rig, SERVER, PAGE + 1);
	sample_at(rig, SERVER, 3 * PAGE + 1);
	sample_at(rig, SERVER, churn_page(7) + 1);
	sample_at(rig, SERVER, churn_page(2 * half - 1) + 1);
	assert_string_equal(rig_finish(rig), rig->uncut_lines->str);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_trees_that_share_nodes_agree_with_arrays),
		cmocka_unit_test(test_live_chunks_hold_only_sampled_mappings),
		cmocka_unit_test(test_forks_of_a_process_with_many_mappings),
		cmocka_unit_test(test_a_replaced_kernel_mapping_brings_no_others),
		cmocka_unit_test(test_branches_and_data_addresses_keep_their_mappings),
		cmocka_unit_test(test_unmapped_code_is_forgotten_after_its_last_samples),
		cmocka_unit_test(test_endless_churn_takes_bounded_memory),
		cmocka_unit_test(test_an_import_past_the_limit_keeps_old_used_and_new_code),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
