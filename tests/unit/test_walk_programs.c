/* Whether this kernel's verifier takes every program. The guests run it on theirs too. */
#include <errno.h>

#include "agent/runtimes/runtime.h"
#include "agent/walk/programs.h"
#include "tests/unit/unit.h"

static void test_every_program_loads(void **state)
{
	WalkPrograms *programs = NULL;
	g_autoptr(Error) err = walk_programs_load(-1, &programs);
	if (err && (err->errnum == EPERM || access("/sys/kernel/btf/vmlinux", R_OK) != 0)) {
		print_message("needs root, and a kernel with BTF\n");
		g_clear_pointer(&err, error_free);
		skip();
	}
	assert_ok(g_steal_pointer(&err));
	assert_ok(walk_programs_serve(programs, ENTRY_HIT));
	assert_ok(walk_programs_serve(programs, ENTRY_PROBE));
	walk_programs_set_wait_maps(programs, -1, -1);
	assert_ok(walk_programs_serve(programs, ENTRY_WAIT));
	unsigned refused = 0;
	for (unsigned i = 0; runtimes[i]; i++) {
		int64_t start_us = g_get_monotonic_time();
		g_autoptr(Error) refusal = walk_programs_add(programs, i + 1, runtimes[i]->program);
		refused += refusal != NULL;
		print_message("%s: %s after %d ms\n", runtimes[i]->name,
			      refusal ? refusal->message : "loaded",
			      (int)((g_get_monotonic_time() - start_us) / 1000));
	}
	walk_programs_free(programs);
	assert_int_equal(refused, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_every_program_loads) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
