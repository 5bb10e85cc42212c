/* Steps by packed rules agree with the general steps, on random rules and stacks. */
#include "agent/unwind/step.h"
#include "agent/unwind/table_builder.h"
#include "tests/unit/unit.h"

enum {
	CODE_START = 0x400000,
	CODE_SIZE = 200,
	STACK_START = 0x7000,
	STACK_WORDS = 96,
};

static int between(GRand *random, int low, int high)
{
	return g_rand_int_range(random, low, high + 1);
}

static bool rarely(GRand *random)
{
	return between(random, 0, 19) == 0;
}

/* Now and then at the edge of what is plain, or past it. */
static int32_t random_bytes(GRand *random, int words)
{
	static const int32_t edges[] = { -8, 0, 4, 12, 248, 256, 16376, 16384, INT32_MAX };
	return rarely(random) ? edges[between(random, 0, G_N_ELEMENTS(edges) - 1)]
			      : 8 * between(random, 1, words);
}

static struct rule random_rule(GRand *random, const struct architecture *architecture)
{
	const uint8_t anchors[] = { architecture->fp, architecture->base, REGISTERS_MAX - 1 };
	struct rule rule = {
		rarely(random) ? RULE_SIGNAL : RULE_CALL,
		{ REG_RULE_REGISTER,
		  between(random, 0, 3) ? architecture->sp : anchors[between(random, 0, 2)],
		  .offset = random_bytes(random, 6) },
	};
	for (int saved = 0; saved < SAVED_COUNT; saved++) {
		if (rarely(random))
			rule.saved[saved].kind =
				between(random, REG_RULE_SAME_VALUE, REG_RULE_UNKNOWN);
		else if (saved == SAVED_RETURN || g_rand_boolean(random))
			rule.saved[saved] = (struct reg_rule){ REG_RULE_OFFSET,
							       .offset = -random_bytes(random, 3) };
	}
	return rule;
}

static Table *random_table(GRand *random, const struct architecture *architecture)
{
	struct rule rules[CODE_SIZE];
	TableBuilder *builder = table_builder_new(0);
	for (uint32_t at = 0; at < CODE_SIZE; at++) {
		rules[at] = random_rule(random, architecture);
		table_builder_add(builder, at, at + 1, &rules[at]);
	}
	Table *table = table_builder_finish(builder);
	for (uint32_t at = 0; at < CODE_SIZE; at++) {
		struct rule found = table_rule(table, table_search(table, at)->rule);
		assert_memory_equal(&found, &rules[at], sizeof(found));
	}
	return table;
}

static uint64_t random_word(GRand *random)
{
	if (rarely(random))
		return 0;
	return between(random, 0, 3) ? CODE_START + between(random, 0, CODE_SIZE + 1)
				     : STACK_START + 8 * between(random, -2, STACK_WORDS + 2);
}

static void assert_same_registers(const struct registers *a, const struct registers *b)
{
	assert_int_equal(a->known, b->known);
	for (unsigned reg = 0; reg < REGISTERS_MAX; reg++)
		if (a->known >> reg & 1)
			assert_int_equal(a->values[reg], b->values[reg]);
}

static size_t compare_steps(GRand *random, const struct architecture *architecture, Table *table)
{
	g_autofree uint64_t *stack = g_new(uint64_t, STACK_WORDS);
	for (int i = 0; i < STACK_WORDS; i++)
		stack[i] = random_word(random);
	struct frame quick = {
		architecture,
		{ STACK_START,
		  { (uint8_t *)stack, 8 * (size_t)between(random, 0, STACK_WORDS) },
		  8 },
		.address_mask = rarely(random) ? ~UINT64_C(1) : UINT64_MAX,
	};
	registers_set(&quick.registers, architecture->pc, random_word(random));
	registers_set(&quick.registers, architecture->sp, STACK_START + 8 * between(random, 0, 3));
	if (g_rand_boolean(random))
		registers_set(&quick.registers, architecture->fp, random_word(random));
	if (g_rand_boolean(random))
		registers_set(&quick.registers, architecture->base, random_word(random));
	struct frame general = quick;

	size_t capacity = between(random, 1, 8);
	g_autofree uint64_t *frames = g_new(uint64_t, capacity);
	struct row recent[4] = { 0 };
	struct binary_rules rules = { &table, 1, G_N_ELEMENTS(recent) - 1, recent };
	struct mapped_code code = { CODE_START, CODE_SIZE, CODE_START, &rules };
	g_autofree uint64_t *sps = g_new(uint64_t, capacity);
	size_t count = step_while_packed(&quick, &code, frames, sps, capacity);
	for (size_t i = 0; i < count; i++) {
		assert_int_equal(frames[i], frame_pc(&general));
		struct rule rule =
			table_rule(table, table_search(table, frames[i] - 1 - CODE_START)->rule);
		assert_int_equal(rule.kind, RULE_CALL);
		assert_int_equal(step_by_rule(&general, table, &rule), STEP_DONE);
	}
	assert_same_registers(&quick.registers, &general.registers);
	return count;
}

static void test_plain_steps_are_the_general_ones(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	size_t steps = 0;
	for (int round = 0; round < 40; round++) {
		const struct architecture *architecture =
			round % 2 ? &architecture_arm64 : &architecture_x86_64;
		g_autoptr(Table) table = random_table(random, architecture);
		for (int i = 0; i < 500; i++)
			steps += compare_steps(random, architecture, table);
	}
	assert_true(steps > 5000);
}

static void test_interrupted_code_gets_no_register_of_the_handler(void **state)
{
	enum {
		ECX = 1
	};
	static const uint32_t stack[] = { CODE_START };
	const struct architecture *x86 = &architecture_i386;
	struct frame frame = { x86,
			       { STACK_START, { (const uint8_t *)stack, sizeof(stack) }, 4 },
			       .address_mask = UINT64_MAX };
	registers_set(&frame.registers, x86->pc, CODE_START);
	registers_set(&frame.registers, x86->sp, STACK_START);
	registers_set(&frame.registers, ECX, STACK_START);
	struct rule rule = { RULE_SIGNAL,
			     { REG_RULE_REGISTER, x86->sp, .offset = 4 },
			     .saved[SAVED_RETURN] = reg_rule_below(4) };
	assert_int_equal(step_by_rule(&frame, NULL, &rule), STEP_DONE);
	assert_false(frame.registers.known >> ECX & 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_plain_steps_are_the_general_ones),
		cmocka_unit_test(test_interrupted_code_gets_no_register_of_the_handler),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
