/* From a runtime's log to the collector's names, against a model of what lay where and when. */
#include "unit.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "agent/runtimes/jit/jit_process.h"
#include "agent/runtimes/jit/perf_map.h"
#include "collector/symbols/elf_names.h"
#include "collector/symbols/jit_parts.h"
#include "shared/files.h"
#include "shared/units.h"

enum {
	BASE = 0x10000,
	SPACE = 4096,
	FUNCTION_MAX = 96,
	STEPS = 1500,
	SEEDS = 40,
	NAME_SIZE = 16,
};

struct frame {
	uint64_t time, address;
	unsigned function; /* the truth */
	unsigned module;   /* counts from 1; 0 for none */
	uint64_t offset;
};

struct world {
	GRand *random;
	enum code_format format;
	bool buffers; /* the writer holds its records back */
	bool slow;    /* the reader may take only a few records each time that it wakes */
	int64_t read_tokens;
	uint64_t now;
	unsigned functions;
	unsigned owners[SPACE]; /* the function at each byte, or 0 */
	GByteArray *unwritten;
	int fd;

	JitProcess *jit_process;
	GArray *frames;
	unsigned placed;
	GPtrArray *modules; /* for each, its parts as SymbolTable */
};

static unsigned below(struct world *world, unsigned limit)
{
	return g_rand_int_range(world->random, 0, (int)limit);
}

static void release_table(void *table)
{
	symbol_table_unref(table);
}

static struct module_id new_module(void *context)
{
	struct world *world = context;
	g_ptr_array_add(world->modules, g_ptr_array_new_with_free_func(release_table));
	uint32_t id[MODULE_HASH_SIZE / sizeof(uint32_t)] = { world->modules->len };
	return module_id_make(MODULE_JIT, id, sizeof(id));
}

static unsigned number_of(const struct module_id *module)
{
	uint32_t number;
	memcpy(&number, module->bytes, sizeof(number));
	return number;
}

static void receive(void *context, const struct module_id *part, GBytes *file)
{
	struct world *world = context;
	size_t size;
	g_autofree void *image = g_bytes_unref_to_data(file, &size);
	g_autoptr(Elf) elf = NULL;
	assert_ok(elf_file_open_memory(image, size, &elf));
	struct layout layout = layout_read(elf);
	SymbolTable *table = NULL;
	assert_ok(elf_names_read(elf, &layout, &table));
	g_ptr_array_add(world->modules->pdata[number_of(part) - 1], table);
}

static const char *name_of(unsigned function, char name[NAME_SIZE])
{
	g_snprintf(name, NAME_SIZE, "f%u", function);
	return name;
}

static void flush(struct world *world)
{
	if (!world->unwritten->len)
		return;
	assert_ok(fd_write_all(world->fd, span_of_array(world->unwritten), "the log"));
	g_byte_array_set_size(world->unwritten, 0);
	struct timespec now = { (time_t)(world->now / NS_PER_SECOND),
				(long)(world->now % NS_PER_SECOND) };
	assert_int_equal(futimens(world->fd, (struct timespec[]){ now, now }), 0);
}

static void put_record(struct world *world, uint32_t type, const uint64_t *fields, size_t size,
		       const char *name)
{
	size_t name_size = name ? strlen(name) + 1 : 0;
	put_u32(world->unwritten, type);
	put_u32(world->unwritten, 4 * sizeof(uint64_t) + size + name_size);
	put_u64(world->unwritten, world->now);
	put_bytes(world->unwritten, (uint64_t[2]){ 0 }, 2 * sizeof(uint64_t)); /* pid, tid, vma */
	put_bytes(world->unwritten, fields, size);
	if (name)
		put_bytes(world->unwritten, name, name_size);
}

/* Returns the range that it had. */
static struct code_range free_function(struct world *world, unsigned function)
{
	struct code_range range = { SPACE, 0 };
	for (unsigned at = 0; at < SPACE; at++) {
		if (world->owners[at] != function)
			continue;
		world->owners[at] = 0;
		range = (struct code_range){ MIN(range.start, at), at + 1 };
	}
	return range;
}

/* Returns its address. */
static uint64_t install(struct world *world, unsigned function, uint64_t size)
{
	unsigned start = below(world, SPACE - FUNCTION_MAX);
	for (unsigned at = start; at < start + size; at++) {
		if (world->owners[at])
			free_function(world, world->owners[at]);
		world->owners[at] = function;
	}
	return BASE + start;
}

static void load(struct world *world)
{
	char name[NAME_SIZE];
	uint64_t size = 1 + below(world, FUNCTION_MAX);
	uint64_t fields[] = { install(world, ++world->functions, size), size, 0 };
	name_of(world->functions, name);
	if (world->format == FORMAT_JITDUMP) {
		put_record(world, 0, fields, sizeof(fields), name);
		return;
	}
	g_autofree char *line =
		g_strdup_printf("%" PRIx64 " %" PRIx64 " %s\n", *fields, size, name);
	put_bytes(world->unwritten, line, strlen(line));
}

static void move(struct world *world, unsigned function)
{
	struct code_range old = free_function(world, function);
	uint64_t size = old.end - old.start;
	uint64_t fields[] = { BASE + old.start, install(world, function, size), size, 0 };
	put_record(world, 1, fields, sizeof(fields), NULL);
}

static bool advance(struct world *world, uint64_t time)
{
	bool in_step = jit_process_advance(world->jit_process, time);
	assert_true(in_step || world->slow);
	return in_step;
}

/* The agent wakes, and deals with the samples since it last did. */
static void wake(struct world *world)
{
	struct jit_clock clock = { world->now, (int64_t)world->now, .monotonic = true };
	jit_process_poll(world->jit_process, &clock, false);
	world->read_tokens = world->slow ? below(world, 12) : INT32_MAX;
	for (; world->placed < world->frames->len; world->placed++) {
		struct frame *frame = &g_array_index(world->frames, struct frame, world->placed);
		if (!advance(world, frame->time))
			continue;
		Generation *generation = jit_process_begin_sample(world->jit_process, frame->time);
		struct code_mapping mapped =
			jit_process_map_frame(world->jit_process, frame->address, frame->time);
		frame->module = mapped.unnamed ? 0 : number_of(generation_module(generation));
		frame->offset = frame->address + mapped.shift;
	}
	advance(world, world->now);
	if (below(world, 4) == 0)
		jit_process_send(world->jit_process, false);
}

static void step(struct world *world)
{
	world->now += (1 + below(world, 20)) * NS_PER_MS;
	unsigned choice = below(world, 100), at = below(world, SPACE);
	struct frame frame = { world->now, BASE + at, world->owners[at] };
	if (choice < 15)
		load(world);
	else if (choice < 20)
		wake(world);
	else if (choice < 25 && frame.function && world->format == FORMAT_JITDUMP)
		move(world, frame.function);
	else if (frame.function)
		g_array_append_val(world->frames, frame);
	if (!world->buffers || below(world, 50) == 0)
		flush(world);
}

/* Fails on a wrong name. */
static double named_share(const struct world *world)
{
	g_autoptr(GPtrArray) tables = g_ptr_array_new_with_free_func(release_table);
	for (unsigned i = 0; i < world->modules->len; i++)
		g_ptr_array_add(tables, jit_parts_join(world->modules->pdata[i]));
	unsigned named = 0;
	for (unsigned i = 0; i < world->frames->len; i++) {
		const struct frame *frame = &g_array_index(world->frames, struct frame, i);
		const SymbolTable *table = frame->module ? tables->pdata[frame->module - 1] : NULL;
		uint32_t index;
		if (!table || !symbol_table_find(table, frame->offset, &index))
			continue;
		char name[NAME_SIZE];
		assert_string_equal(symbol_table_at(table, index).name,
				    name_of(frame->function, name));
		named++;
	}
	return (double)named / world->frames->len;
}

static double simulate(unsigned seed, enum code_format format, bool buffers, bool slow)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	g_autoptr(GByteArray) unwritten = g_byte_array_new();
	g_autoptr(GArray) frames = g_array_new(false, false, sizeof(struct frame));
	g_autoptr(GPtrArray) modules =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
	struct world world = { random,
			       format,
			       buffers,
			       slow,
			       .now = NS_PER_SECOND,
			       .unwritten = unwritten,
			       .fd = memfd_create("log", MFD_CLOEXEC),
			       .frames = frames,
			       .modules = modules };
	const struct jit_process_hooks host = { &world, new_module, receive, &world.read_tokens };
	world.jit_process = jit_process_new(&host, 1);
	jit_process_use_log(world.jit_process, world.fd, format);
	if (format == FORMAT_JITDUMP)
		put_bytes(unwritten, (uint32_t[10]){ 0x4a695444, 1, 40 }, 40);

	for (unsigned i = 0; i < STEPS; i++)
		step(&world);
	flush(&world);
	wake(&world);
	jit_process_free(world.jit_process);
	return named_share(&world);
}

static void test_jitdump_names_every_frame(void **state)
{
	for (unsigned seed = 0; seed < SEEDS; seed++)
		assert_true(simulate(seed, FORMAT_JITDUMP, false, false) == 1);
}

static void test_buffered_jitdump_gives_no_wrong_name(void **state)
{
	for (unsigned seed = 0; seed < SEEDS; seed++)
		assert_true(simulate(seed, FORMAT_JITDUMP, true, false) > 0.5);
}

static void test_perf_map_gives_no_wrong_name(void **state)
{
	for (unsigned seed = 0; seed < SEEDS; seed++)
		assert_true(simulate(seed, FORMAT_PERF_MAP, false, false) > 0.5);
}

static void test_reading_that_ends_behind_leaves_no_wrong_name(void **state)
{
	double named = 0;
	for (unsigned seed = 0; seed < SEEDS; seed++)
		named += simulate(seed, FORMAT_PERF_MAP, false, true) +
			 simulate(seed, FORMAT_JITDUMP, false, true) +
			 simulate(seed, FORMAT_JITDUMP, true, true);
	assert_true(named / (3 * SEEDS) > 0.3);
}

static void test_lines_as_people_write_them(void **state)
{
	static const char *const lines[] = {
		"1a0 2f a b\n",
		"0x1A0 0X2F a b\r\n",
		"  1a0\t2f  a b  ",
		"\uFEFF00000000000001a0 2f a b\n",
	};
	for (size_t i = 0; i < G_N_ELEMENTS(lines); i++) {
		struct span line = { (const uint8_t *)lines[i], strlen(lines[i]) };
		struct code_event event;
		assert_int_equal(perf_map_parse(&(struct perf_map){ 0 }, line, true, &event),
				 line.size);
		assert_int_equal(event.code.range.start, 0x1a0);
		assert_int_equal(event.code.range.end, 0x1cf);
		assert_int_equal(event.code.name_size, 3);
		assert_memory_equal(line.data + event.code.name_position, "a b", 3);
	}
}

/* The kernel's conversion gives the rate, and a wrapping counter is read as near to now. */
static void test_live_counter_stamps(void **state)
{
	const struct clock_anchor origin = { .perf_ns = 5000, .counter = 0xffff0000 };
	const struct clock_anchor now = { .perf_ns = 5000 + 0x10000, .counter = 0x100010000 };
	const struct time_conv forms[] = {
		{ 0 },
		{ .time_shift = 4, .time_mult = 8, .time_zero = 777, .cap_user_time_zero = true },
		{ .time_shift = 4,
		  .time_mult = 8,
		  .time_mask = UINT32_MAX,
		  .cap_user_time_zero = true,
		  .cap_user_time_short = true },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
		struct jit_clock clock = jit_clock_live(&forms[i], &origin, &now);
		uint64_t mask = forms[i].time_mask ?: UINT64_MAX, time;
		for (uint64_t ticks = 0; ticks <= 0x20000; ticks += 0x20000) {
			assert_true(jit_clock_stamp(&clock, STAMP_COUNTER,
						    (origin.counter + ticks) & mask, &time));
			assert_int_equal(time, origin.perf_ns + ticks / 2);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_jitdump_names_every_frame),
		cmocka_unit_test(test_buffered_jitdump_gives_no_wrong_name),
		cmocka_unit_test(test_perf_map_gives_no_wrong_name),
		cmocka_unit_test(test_reading_that_ends_behind_leaves_no_wrong_name),
		cmocka_unit_test(test_lines_as_people_write_them),
		cmocka_unit_test(test_live_counter_stamps),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
