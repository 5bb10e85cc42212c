/* Reading a code object of 3.12 that changes or vanishes meanwhile, or has a huge line table. */
#include "agent/runtimes/cpython/code.h"
#include "agent/runtimes/cpython/line_table.h"
#include "tests/unit/unit.h"

#define CPYTHON_READ(reader, out, size, address) memory_read(reader, address, out, size)
#include "agent/runtimes/cpython/fingerprint.h"

enum {
	CODE = 64,
	TYPE = 256,
	NAME = 320,
	PATH = 384,
	TABLE = 512,
	FIRST_LINE = 10,
	NEXT_LINE = 0x80 | 11 << 3, /* in a line table: one instruction, one line further */
	SAME_LINE = 0x80 | 10 << 3,
};

struct process_image {
	struct memory memory;
	struct cpython_layout layout;
	struct managed_frame frame;
	int reads_left; /* until it changes */
	void (*change)(struct process_image *process);
	size_t size;
	uint8_t bytes[];
};

static bool read_image(struct memory *memory, uint64_t address, void *out, size_t size)
{
	struct process_image *process = (struct process_image *)memory;
	if (process->change && process->reads_left-- == 0)
		process->change(process);
	return address + size <= process->size && memcpy(out, process->bytes + address, size);
}

static void put_text(struct process_image *process, uint64_t address, const char *text)
{
	const struct cpython_text_layout *layout = &process->layout.frames.text;
	uint8_t *at = process->bytes + address;
	store_u64(at + BYTES_SIZE, strlen(text));
	store_u32(at + layout->state, (1 | TEXT_COMPACT | TEXT_ASCII) << layout->kind_bit);
	stpcpy((char *)at + layout->ascii_data, text);
}

/* The code's last instruction is the only one past its first line, unless each has its own. */
static struct process_image *make_process(size_t instructions, uint8_t entry)
{
	size_t size = TABLE + BYTES_DATA + instructions;
	struct process_image *process = g_malloc0(sizeof(*process) + size);
	*process = (struct process_image){ { read_image }, .size = size };
	const struct cpython_layout *layout = &process->layout;
	cpython_layout_of_version(12, &process->layout);
	uint8_t *bytes = process->bytes, *code = bytes + CODE;
	store_u64(code, 1);
	store_u64(code + layout->type, TYPE);
	store_u32(code + layout->first_line, FIRST_LINE);
	store_u64(code + layout->name, NAME);
	store_u64(code + layout->file, PATH);
	store_u64(code + layout->frames.line_table, TABLE);
	store_u64(bytes + TYPE + 24, TYPE + 32);
	stpcpy((char *)bytes + TYPE + 32, "code");
	put_text(process, NAME, "total");
	put_text(process, PATH, "a.py");
	store_u64(bytes + TABLE + BYTES_SIZE, instructions);
	memset(bytes + TABLE + BYTES_DATA, entry, instructions);
	bytes[size - 1] = NEXT_LINE;

	struct fingerprint print = { 0 };
	assert_true(fingerprint_code(&process->memory, &layout->frames, CODE, &print));
	process->frame = (struct managed_frame){ 0, CODE, print.check };
	return process;
}

static CpythonCode *read_code(struct process_image *process)
{
	size_t size;
	return cpython_code_read(&process->layout, &process->memory, &process->frame, &size);
}

static uint32_t line_of(const CpythonCode *code, size_t instruction)
{
	struct source_frame place;
	assert_true(code && cpython_code_locate(code, 2 * instruction, &place));
	assert_string_equal(place.function, "total");
	assert_string_equal(place.file, "a.py");
	return place.line;
}

static void end_process(struct process_image *process)
{
	process->size = 0;
}

static void free_and_reuse(struct process_image *process)
{
	store_u64(process->bytes + CODE, 0);
	put_text(process, NAME, "secret");
	put_text(process, PATH, "b.py");
	memset(process->bytes + TABLE + BYTES_DATA, NEXT_LINE, 2);
}

static void change_at_each_read(void (*change)(struct process_image *process))
{
	for (int reads = 0, left = -1; left < 0; reads++) {
		g_autofree struct process_image *process = make_process(2, SAME_LINE);
		process->change = change;
		process->reads_left = reads;
		CpythonCode *code = read_code(process);
		left = process->reads_left;
		if (!code && left < 0)
			continue;
		assert_int_equal(line_of(code, 1), FIRST_LINE + 1);
		cpython_code_free(code);
	}
}

static void test_code_of_a_process_that_ends_is_whole_or_missing(void **state)
{
	change_at_each_read(end_process);
}

static void test_code_that_is_freed_meanwhile_is_right_or_missing(void **state)
{
	change_at_each_read(free_and_reuse);
}

/* With a pass over the table for each, this would not end. */
static void test_every_instruction_of_the_largest_table(void **state)
{
	g_autofree struct process_image *process = make_process(MEMORY_READ_MAX, SAME_LINE);
	CpythonCode *code = read_code(process);
	for (size_t i = 0; i < MEMORY_READ_MAX; i++)
		assert_int_equal(line_of(code, i), FIRST_LINE + (i == MEMORY_READ_MAX - 1));
	assert_int_equal(line_of(code, MEMORY_READ_MAX), 0);
	cpython_code_free(code);
}

static void test_code_with_too_many_lines_keeps_its_name(void **state)
{
	for (size_t lines = LINE_RANGES_MAX; lines <= LINE_RANGES_MAX + 1; lines++) {
		g_autofree struct process_image *process = make_process(lines, NEXT_LINE);
		CpythonCode *code = read_code(process);
		assert_int_equal(line_of(code, lines - 1),
				 lines > LINE_RANGES_MAX ? 0 : FIRST_LINE + lines);
		cpython_code_free(code);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_code_of_a_process_that_ends_is_whole_or_missing),
		cmocka_unit_test(test_code_that_is_freed_meanwhile_is_right_or_missing),
		cmocka_unit_test(test_every_instruction_of_the_largest_table),
		cmocka_unit_test(test_code_with_too_many_lines_keeps_its_name),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
