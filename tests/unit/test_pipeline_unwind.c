/*
 * The stages that unwind copied stacks and check frame pointers, with the stages around them. No
 * file can be opened here, so unwinding follows the frame pointers in the copy.
 */
#include "tests/unit/pipeline_rig.h"
#include "tests/unit/unit.h"

#define USER PERF_CONTEXT_USER
#define KERNEL PERF_CONTEXT_KERNEL
#define SECRET UINT64_C(0x5ec2e75ec2e75ec2)

enum {
	PID = 10,
	CODE = 0x1000,
	STACK = 0x7000,
	BP_SP_IP = 7 << 6, /* in sample_regs_user on x86 */
};

#define REGISTERS WORDS(PERF_SAMPLE_REGS_ABI_64, STACK + 8, STACK, CODE + 1)
/* Two frames, each with the outer frame pointer and a return address, between secrets. */
#define WHOLE_STACK WORDS(SECRET, STACK + 32, CODE + 2, SECRET, 0, CODE + 3, SECRET)

static const struct perf_event_attr copying = {
	.sample_period = 1,
	.sample_type = RIG_FIELDS | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
	.sample_regs_user = BP_SP_IP,
	.exclude_callchain_user = true,
};

static const struct perf_event_attr walking = { .sample_period = 1, .sample_type = RIG_FIELDS };

static int open_nothing(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd)
{
	return -1;
}

static Rig *rig_on_x86(void)
{
	Rig *rig = rig_new(0, 0);
	g_free(rig->stream->arch);
	rig->stream->arch = g_strdup("x86_64");
	rig->options.hooks.open = open_nothing;
	return rig;
}

static void start(Rig *rig)
{
	rig_start(rig);
	rig_comm(rig, PID, PID, "app", true);
	rig_mmap(rig, PID, CODE, 0x1000, "/app");
}

static void sample_stack(Rig *rig, struct span stack)
{
	rig_sample(rig,
		   (struct rig_sample){ .pid = PID, .user_regs = REGISTERS, .user_stack = stack });
}

static void check(Rig *rig, const char *lines)
{
	static const uint64_t secret = SECRET;

	assert_string_equal(rig_finish(rig), lines);
	assert_int_equal(rig->chunks->len, 1);
	struct span body = rig_chunk(rig, 0)->parts.body;
	assert_null(memmem(body.data, body.size, &secret, sizeof(secret)));
}

static void user_frames_follow_the_kernels(void **state)
{
	g_autoptr(Rig) rig = rig_on_x86();
	rig_add_event(rig, "A", copying);
	start(rig);
	rig_sample(rig, (struct rig_sample){ .pid = PID,
					     .callchain = WORDS(KERNEL, 9),
					     .user_regs = REGISTERS,
					     .user_stack = WHOLE_STACK });
	check(rig, "1 A app 10/10 1 ?9 /app+1 /app+2 /app+3\n");
	assert_false(event_table_at(rig_chunk(rig, 0)->events, 0)->attr.exclude_callchain_user);
}

static void a_stack_is_cut_where_the_copy_ends_or_holds_data(void **state)
{
	g_autoptr(Rig) rig = rig_on_x86();
	rig_add_event(rig, "A", copying);
	start(rig);
	sample_stack(rig, WORDS(SECRET, STACK + 32, CODE + 2));
	sample_stack(rig, WORDS(SECRET, STACK + 32, SECRET, SECRET, 0, CODE + 3));
	check(rig, "1 A app 10/10 1 /app+1 /app+2 cut\n1 A app 10/10 1 /app+1 cut\n");
}

static void an_event_that_copies_nothing_keeps_its_callchain(void **state)
{
	g_autoptr(Rig) rig = rig_on_x86();
	rig_add_event(rig, "A", copying);
	rig_add_event(rig, "B", walking);
	start(rig);
	sample_stack(rig, WHOLE_STACK);
	rig_sample(rig, (struct rig_sample){ 1, PID, .callchain = WORDS(USER, CODE + 7) });
	check(rig, "1 A app 10/10 1 /app+1 /app+2 /app+3\n1 B app 10/10 1 /app+7\n");
}

static void every_member_of_a_group_gets_the_stack(void **state)
{
	g_autoptr(Rig) rig = rig_on_x86();
	struct perf_event_attr leader = copying;
	leader.sample_type |= PERF_SAMPLE_READ;
	leader.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID;
	rig_add_event(rig, "A", leader);
	rig_add_event(rig, "B", (struct perf_event_attr){ .sample_type = NORMAL_SAMPLE_FIELDS });
	start(rig);
	rig_sample(rig, (struct rig_sample){ .pid = PID,
					     .counts = WORDS(2, 5, rig_id(0), 6, rig_id(1)),
					     .user_regs = REGISTERS,
					     .user_stack = WHOLE_STACK });
	check(rig, "1 A app 10/10 5 /app+1 /app+2 /app+3\n1 B app 10/10 6 /app+1 /app+2 /app+3\n");
}

static void a_sleep_gets_the_stack_of_its_switch(void **state)
{
	g_autoptr(Rig) rig = rig_on_x86();
	rig->options.offcpu_switch = rig_add_event(rig, "switch", copying);
	start(rig);
	sample_stack(rig, WHOLE_STACK);
	rig->time = 8;
	check(rig, "1 switch app 10/10 1 /app+1 /app+2 /app+3\n"
		   "8 offcpu-time app 10/10 7 /app+1 /app+2 /app+3\n");
}

static void the_copy_reaches_no_chunk_even_without_the_stage(void **state)
{
	g_autoptr(Rig) rig = rig_on_x86();
	rig->options.hooks.open = NULL;
	rig_add_event(rig, "A", copying);
	start(rig);
	sample_stack(rig, WHOLE_STACK);
	check(rig, "1 A app 10/10 1\n");
}

static void a_live_chain_of_frame_pointers_ends_before_data(void **state)
{
	g_autoptr(Rig) rig = rig_on_x86();
	rig->stream->imported = false;
	rig_add_event(rig, "A", walking);
	start(rig);
	rig_sample(rig,
		   (struct rig_sample){ 0, PID, .callchain = WORDS(USER, CODE + 1, CODE + 2) });
	rig_sample(rig, (struct rig_sample){
				0, PID,
				.callchain = WORDS(USER, CODE + 1, CODE + 2, SECRET, CODE + 3) });
	check(rig, "1 A app 10/10 1 /app+1 /app+2\n1 A app 10/10 1 /app+1 /app+2 cut\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(user_frames_follow_the_kernels),
		cmocka_unit_test(a_stack_is_cut_where_the_copy_ends_or_holds_data),
		cmocka_unit_test(an_event_that_copies_nothing_keeps_its_callchain),
		cmocka_unit_test(every_member_of_a_group_gets_the_stack),
		cmocka_unit_test(a_sleep_gets_the_stack_of_its_switch),
		cmocka_unit_test(the_copy_reaches_no_chunk_even_without_the_stage),
		cmocka_unit_test(a_live_chain_of_frame_pointers_ends_before_data),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
