/* Pairing walks with samples, and placing managed frames among native ones. */
#include "agent/runtimes/interleave.h"
#include "agent/walk/parts.h"
#include "tests/unit/unit.h"

#define TAGGED(tag, value) ((uint64_t)(tag) << WORD_TAG_SHIFT | (value))

enum {
	CPU = 3,
	TID = 77,
	SP = 0x7000,
};

static const struct event clock_event = { .index = 0 }, other_event = { .index = 1 };

static void add(Parts *parts, uint16_t index, uint8_t flags, uint64_t word)
{
	struct {
		struct part_header header;
		uint64_t word;
	} part = { { SP, 1, index, flags, .count = 1 }, word };
	parts_add(parts, CPU, TID, (struct span){ (const uint8_t *)&part, sizeof(part) });
}

static const struct kernel_stack *find(Parts *parts, const struct event *event, uint32_t tid,
				       uint64_t sp)
{
	return parts_find(parts, &(struct sample){ .event = event, .cpu = CPU, .tid = tid }, sp);
}

static void test_a_walk_serves_each_event_once(void **state)
{
	g_autoptr(Parts) parts = parts_new();
	add(parts, 0, 0, 0x10);
	assert_null(find(parts, &clock_event, TID, SP));
	add(parts, 1, PART_LAST | PART_WHOLE, 0x20);
	assert_null(find(parts, &clock_event, TID + 1, SP));
	assert_null(find(parts, &clock_event, TID, SP + 8));

	const struct kernel_stack *stack = find(parts, &clock_event, TID, SP);
	assert_true(stack && stack->whole && stack->native->len == 2 &&
		    g_array_index(stack->native, struct native_frame, 1).pc == 0x20);
	assert_null(find(parts, &clock_event, TID, SP));
	assert_non_null(find(parts, &other_event, TID, 0));
}

static void test_a_walk_that_lost_a_part_serves_none(void **state)
{
	g_autoptr(Parts) parts = parts_new();
	add(parts, 0, 0, 0x10);
	add(parts, 2, PART_LAST, 0x30);
	assert_null(find(parts, &clock_event, TID, SP));

	add(parts, 0, PART_LAST, 0x10);
	parts_forget(parts, CPU);
	assert_null(find(parts, &clock_event, TID, SP));
}

static void test_a_frameless_callee_keeps_its_own_managed_frame(void **state)
{
	const uint64_t managed = TAGGED(WORD_MANAGED, 0), sp = TAGGED(WORD_SP, SP);
	const uint64_t words[] = { managed, SP, 1, 0, 0, 0, 0x10, sp,
				   managed, SP, 2, 0, 0, 0, 0x20, sp };
	g_autoptr(Parts) parts = parts_new();
	for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
		add(parts, i, i + 1 == G_N_ELEMENTS(words) ? PART_LAST : 0, words[i]);
	const struct kernel_stack *stack = find(parts, &clock_event, TID, SP);
	struct managed_frame *frames = (struct managed_frame *)stack->managed->data;
	const struct frame_places places[] = { { (const uint64_t *)&frames[0].code, 1 },
					       { (const uint64_t *)&frames[1].code, 1 } };
	g_autoptr(GByteArray) chain = g_byte_array_new();
	interleave_frames(&(struct sampled_frames){ (struct native_frame *)stack->native->data, 2,
						    true, frames, 2 },
			  places, true, chain);
	assert_int_equal(chain->len, 16);
	assert_memory_equal(chain->data, ((uint64_t[]){ 1, 2 }), 16);
}

/* Native frames are letters, 0x100 bytes each from 0x100 on. Managed ones are their code. */
static void assert_order(const char *native, struct managed_frame *managed, size_t count,
			 const char *expected)
{
	struct native_frame frames[8];
	struct frame_places places[8];
	for (size_t i = 0; native[i]; i++)
		frames[i] = (struct native_frame){ native[i], 0x100 * (i + 1) };
	for (size_t i = 0; i < count; i++)
		places[i] = (struct frame_places){ (const uint64_t *)&managed[i].code,
						   managed[i].code != '-' };
	g_autoptr(GByteArray) chain = g_byte_array_new();
	interleave_frames(&(struct sampled_frames){ frames, strlen(native), true, managed, count },
			  places, false, chain);
	char got[17] = "";
	for (size_t i = 0; i < chain->len / sizeof(uint64_t); i++)
		got[i] = (char)load_u64(chain->data + i * sizeof(uint64_t));
	assert_string_equal(got, expected);
}

#define ORDER(native, expected, ...)                                                               \
	assert_order(native, (struct managed_frame[]){ __VA_ARGS__ },                              \
		     sizeof((struct managed_frame[]){ __VA_ARGS__ }) /                             \
			     sizeof(struct managed_frame),                                         \
		     expected)

static void test_managed_frames_take_the_place_of_their_interpreter(void **state)
{
	ORDER("abcde", "a12c3e", { 0, '1' }, { 0x210, '2' }, { 0x4f8, '3' });
	ORDER("abc", "12bc", { 0x100, '1' }, { 0x180, '2' });
	ORDER("abc", "ab1c", { 0x200, '1', .flags = MANAGED_CALLS_NATIVE });
	ORDER("abc", "abc", { 0x200, '-' });
}

static void test_frames_without_a_place_keep_their_order(void **state)
{
	ORDER("abc", "a12c", { 0x10, '1' }, { 0x200, '2' });
	ORDER("abc", "a1c23", { 0x200, '1' }, { 0x9000, '2' }, { 0, '3' });
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_walk_serves_each_event_once),
		cmocka_unit_test(test_a_walk_that_lost_a_part_serves_none),
		cmocka_unit_test(test_a_frameless_callee_keeps_its_own_managed_frame),
		cmocka_unit_test(test_managed_frames_take_the_place_of_their_interpreter),
		cmocka_unit_test(test_frames_without_a_place_keep_their_order),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
