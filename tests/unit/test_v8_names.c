/* V8's frames get all of their name or none, whatever happens to the heap while it is read. */
#include "agent/runtimes/v8/code_names.h"
#include "agent/runtimes/v8/function.h"
#include "tests/fuzz/input_memory.h"
#include "tests/fuzz/v8_layout.h"
#include "tests/unit/unit.h"

#define SMI(number) ((uint64_t)(number) << V8_SMI_SHIFT)
#define ADD(...) add_words((uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))

#define SOURCE "\nfunction outer() {\ninner(); }\nfunction inner() {\nwork(); }"
#define UNNAMED "unnamed"
#define INTERPRETED "outer a.js:2:3;"
#define INLINED "inner a.js:4:5;outer a.js:2:3;"

enum {
	OUTER_START = 15,
	OUTER_CALL = 20,
	INNER_START = 45,
	INNER_CALL = 50,

	ONE_BYTE_STRING = 8,
	OTHER_TYPE = 200,
	CLEARED = V8_HEAP_TAG | V8_WEAK_TAG,
	TURBOFAN = 12,
};

/* One page of a heap, in which TurboFan has inlined inner into outer. */
static struct {
	uint64_t words[512];
	size_t used;
	uint64_t script, list, functions, outer, inner, code, block;

	/* From read number trouble_at on, trouble is called before each read. False fails it. */
	bool (*trouble)(void);
	unsigned reads, trouble_at;
} page;

static struct v8_layout layout;
static V8Scripts *scripts;

static bool read_page(struct memory *memory, uint64_t address, void *out, size_t size)
{
	bool fails = ++page.reads >= page.trouble_at && page.trouble && !page.trouble();
	return !fails && read_input(memory, address, out, size);
}

static struct input_memory process = { { read_page },
				       { (const uint8_t *)page.words, sizeof(page.words) } };
static const struct v8_heap heap = { &layout, &process.memory };

static uint64_t *field(uint64_t object, size_t offset)
{
	return &page.words[(object + offset) / 8];
}

static uint64_t add_words(const void *words, size_t size)
{
	uint64_t object = 8 * page.used + V8_HEAP_TAG;
	memcpy(field(object, 0), words, size);
	page.used += (size + 7) / 8;
	return object;
}

static uint64_t add_sequence(uint32_t type, const void *bytes, size_t size)
{
	uint64_t object = ADD(ADD(type), SMI(size));
	add_words(bytes, size);
	return object;
}

static uint64_t add_string(const char *text)
{
	return add_sequence(ONE_BYTE_STRING, text, strlen(text));
}

static uint64_t pack_position(uint64_t in_source, int inlining)
{
	return (in_source + 1) << 1 | (uint64_t)(inlining + 1) << 31;
}

/* A table that has one position, for offset 0. */
static uint64_t add_positions(uint64_t packed)
{
	uint8_t table[11] = { 2 }, size = 1;
	for (uint64_t rest = packed << 1; rest; rest >>= 7)
		table[size++] = (rest & 0x7f) | (rest > 0x7f) << 7;
	return add_sequence(layout.byte_array_type, table, size);
}

static uint64_t add_function(const char *name, uint32_t number, uint32_t start, uint32_t call)
{
	uint64_t positions = add_positions(pack_position(call, -1));
	uint64_t bytecode = ADD(ADD(layout.bytecode_type), 0, positions);
	uint64_t scope =
		ADD(ADD(layout.scope_type), 1 << 12, 0, 0, SMI(start), 0, add_string(name), 0);
	uint64_t shared = ADD(ADD(layout.config.shared_type), bytecode, scope, page.script, 0,
			      SMI(number), 0, 0);
	*field(page.functions, 16 + 8 * number) = shared | V8_WEAK_TAG;
	return shared;
}

static void add_code(void)
{
	uint64_t inlining[] = { pack_position(OUTER_CALL, -1), 0 };
	uint64_t inlinings = add_sequence(layout.byte_array_type, inlining, sizeof(inlining));
	uint64_t literals = ADD(ADD(OTHER_TYPE), SMI(1), page.inner);
	uint64_t data = ADD(ADD(OTHER_TYPE), SMI(4), 0, literals, page.outer, inlinings);
	page.code = ADD(ADD(layout.code_type), data, add_positions(pack_position(INNER_CALL, 0)),
			TURBOFAN | SMI(V8_BLOCK_SIZE), 0, 0);
	uint64_t map = ADD(layout.stream_type);
	page.used |= V8_BLOCK_WORDS - 1;
	page.used += V8_BLOCK_WORDS - 1;
	*field(page.code, layout.code_stream) = ADD(map, page.code);
	page.block = ADD(0x9090909090909090, 0, 0, 0, 0, 0, 0, 0) - V8_HEAP_TAG;
}

static int make_page(void **state)
{
	layout = small_v8_layout();
	g_clear_pointer(&scripts, v8_scripts_free);
	scripts = v8_scripts_new();
	memset(&page, 0, sizeof(page));
	page.used = 16;
	page.functions = ADD(ADD(OTHER_TYPE), SMI(3), CLEARED, CLEARED, CLEARED);
	page.script = ADD(ADD(layout.script_type), add_string(SOURCE), add_string("a.js"), 0, 0, 0,
			  0, 0, SMI(7), 0, 0, page.functions);
	uint64_t other = ADD(ADD(layout.script_type));
	page.list = ADD(ADD(layout.weak_list_type), SMI(3), SMI(3), CLEARED, other | V8_WEAK_TAG,
			page.script | V8_WEAK_TAG);
	*field(0, layout.page_heap) = ADD(page.list) - V8_HEAP_TAG + (32 << 10) + 16;
	page.outer = add_function("outer", 1, OUTER_START, OUTER_CALL);
	page.inner = add_function("inner", 2, INNER_START, INNER_CALL);
	add_code();
	return 0;
}

static struct managed_frame sample(enum v8_frame_kind kind)
{
	uint64_t hash = v8_block_hash((__u64 *)field(page.block, 0));
	return (struct managed_frame){
		.code = page.outer,
		.check = v8_block_check(page.block, hash) | kind,
		.detail =
			kind == V8_FRAME_BARE_CODE ? hash : v8_function_identity(&heap, page.outer),
	};
}

/* It holds until the next call. */
static const char *name_of(struct managed_frame frame)
{
	static char text[256];
	size_t size;
	g_autoptr(V8CodeNames) names = v8_code_names_read(&heap, scripts, &frame, &size);
	struct source_frame places[INLINED_FRAMES_MAX];
	int count = names ? v8_code_names_locate(names, 0, places) : -1;
	g_strlcpy(text, count < 0 ? UNNAMED : "", sizeof(text));
	for (int i = 0; i < count; i++)
		g_snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s %s:%u:%u;",
			   places[i].function, places[i].file ?: "", places[i].first_line,
			   places[i].line);
	return text;
}

/* Starts the trouble at each read in turn. What that left in the cache must be right too. */
static void sweep_kind(bool (*trouble)(void), enum v8_frame_kind kind, const char *right)
{
	for (unsigned at = 1, reads = 1; at <= reads; at++) {
		make_page(NULL);
		struct managed_frame frame = sample(kind);
		page.reads = 0;
		page.trouble = trouble;
		page.trouble_at = at;
		const char *name = name_of(frame);
		if (strcmp(name, UNNAMED) != 0)
			assert_string_equal(name, right);
		reads = MAX(reads, page.reads);
		page.trouble = NULL;
		assert_string_equal(name_of(frame), right);
	}
}

static void sweep(bool (*trouble)(void))
{
	sweep_kind(trouble, V8_FRAME_INTERPRETED, INTERPRETED);
	sweep_kind(trouble, V8_FRAME_COMPILED, INLINED);
	sweep_kind(trouble, V8_FRAME_BARE_CODE, INLINED);
}

static bool fail_for_good(void)
{
	return false;
}

static bool fail_once(void)
{
	return page.reads != page.trouble_at;
}

static void move_string(uint64_t *pointer, const char *text, char successor)
{
	memset(field(*pointer, 16), successor, strlen(text));
	*pointer = add_string(text);
}

static bool move_strings(void)
{
	if (page.reads == page.trouble_at) {
		move_string(field(page.script, layout.script_source), SOURCE, '\n');
		move_string(field(page.script, layout.script_name), "a.js", 'x');
	}
	return true;
}

static void test_the_process_ends_at_any_read(void **state)
{
	sweep(fail_for_good);
}

static void test_any_one_read_fails(void **state)
{
	sweep(fail_once);
}

static void test_strings_move_at_any_read(void **state)
{
	sweep(move_strings);
}

static void assert_change_takes_name(enum v8_frame_kind kind, uint64_t *word, uint64_t value)
{
	struct managed_frame frame = sample(kind);
	assert_string_not_equal(name_of(frame), UNNAMED);
	uint64_t before = *word;
	*word = value;
	assert_string_equal(name_of(frame), UNNAMED);
	*word = before;
}

/* Only the weak pointer to it changes. */
static void test_a_collected_script_or_function_has_no_name(void **state)
{
	assert_change_takes_name(V8_FRAME_INTERPRETED, field(page.list, 40), CLEARED);
	assert_change_takes_name(V8_FRAME_INTERPRETED, field(page.functions, 24), CLEARED);
	assert_change_takes_name(V8_FRAME_COMPILED, field(page.functions, 32), CLEARED);
}

static void test_a_part_that_became_another_object_leaves_no_name(void **state)
{
	uint64_t bytecode = *field(page.outer, 8), scope = *field(page.outer, layout.shared_name);
	uint64_t parts[] = {
		page.script,
		*field(page.script, layout.script_source),
		*field(page.script, layout.script_name),
		scope,
		*field(scope, 48),
		bytecode,
		*field(bytecode, layout.bytecode_positions),
	};
	for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
		assert_change_takes_name(V8_FRAME_INTERPRETED, field(parts[i], 0), ADD(OTHER_TYPE));
}

static void test_replaced_machine_code_has_no_name(void **state)
{
	assert_change_takes_name(V8_FRAME_COMPILED, field(page.block, 0), 1);
	assert_change_takes_name(V8_FRAME_BARE_CODE, field(page.code, layout.code_stream),
				 ADD(ADD(layout.stream_type)));
}

static void test_only_code_outside_the_heap_is_webassembly(void **state)
{
	assert_change_takes_name(V8_FRAME_BARE_CODE, field(page.code, 0), ADD(OTHER_TYPE));
	*field(page.code, 0) = *field(0, layout.page_heap) = 0;
	assert_string_equal(name_of(sample(V8_FRAME_BARE_CODE)), "(wasm) :0:0;");
}

static void test_a_function_that_has_just_moved_is_followed(void **state)
{
	struct managed_frame frame = sample(V8_FRAME_INTERPRETED);
	*field(page.outer, 0) = add_function("outer", 1, OUTER_START, OUTER_CALL) - V8_HEAP_TAG;
	*field(page.outer, layout.shared_name) = *field(page.inner, layout.shared_name);
	assert_string_equal(name_of(frame), INTERPRETED);
}

static void test_a_script_without_a_name_keeps_its_lines(void **state)
{
	*field(page.script, layout.script_name) = ADD(ADD(layout.oddball_type));
	assert_string_equal(name_of(sample(V8_FRAME_INTERPRETED)), "outer :2:3;");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_process_ends_at_any_read),
		cmocka_unit_test(test_any_one_read_fails),
		cmocka_unit_test(test_strings_move_at_any_read),
		cmocka_unit_test_setup(test_a_collected_script_or_function_has_no_name, make_page),
		cmocka_unit_test_setup(test_a_part_that_became_another_object_leaves_no_name,
				       make_page),
		cmocka_unit_test_setup(test_replaced_machine_code_has_no_name, make_page),
		cmocka_unit_test_setup(test_only_code_outside_the_heap_is_webassembly, make_page),
		cmocka_unit_test_setup(test_a_function_that_has_just_moved_is_followed, make_page),
		cmocka_unit_test_setup(test_a_script_without_a_name_keeps_its_lines, make_page),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
