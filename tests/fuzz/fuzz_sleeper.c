/*
 * What reads a sleeping thread from outside. The input is the text of its files in /proc. It is
 * also the process's memory from address 0, which starts with the registers and a runtime's config.
 */
#include "agent/sleepers/proc_snapshot.h"
#include "agent/sleepers/stack_reader.h"
#include "tests/fuzz/input_memory.h"

static void read_proc(struct span input)
{
	g_autofree char *text = g_strndup((const char *)input.data, input.size);
	g_autoptr(GHashTable) functions = g_hash_table_new(g_str_hash, g_str_equal);
	g_hash_table_insert(functions, "f", GSIZE_TO_POINTER(0x1000));
	struct snapshot snapshot = { 0 };
	proc_snapshot_parse_stat(text, &snapshot);
	proc_snapshot_parse_status(text, &snapshot);
	proc_snapshot_parse_syscall(text, &snapshot);
	proc_snapshot_parse_stack(text, functions, &snapshot);
	g_assert(snapshot.depth <= SNAPSHOT_FRAMES);
	snapshot_user_thread(&snapshot, &(struct user_thread){ 0 });
}

static void walk(const struct runtime *runtime, const struct user_thread *thread,
		 struct span config, struct memory *memory)
{
	static struct space all[SPACE_SLOTS];
	static struct walk_rules no_rules;
	static uint32_t no_rows[ROW_SEGMENTS * ROW_SEGMENT_WORDS];
	struct walk_maps maps = { all, &no_rules, no_rows, .code_pages_fd = -1 };
	all[1] = (struct space){ .id = 1, .program = 1, .address_mask = UINT64_MAX };
	for (size_t i = 0; i < SPACE_MAPPINGS; i++)
		all[1].mappings[i] = (struct space_mapping){ i ? INT64_MAX : 0, INT64_MAX };
	memcpy(all[1].config, config.data, config.size);

	g_autoptr(Parts) parts = parts_new();
	outside_walk_run(&(struct outside_walk){ runtime, &maps, &all[1], 1, 1, thread, parts },
			 memory);
	const struct kernel_stack *stack =
		parts_find(parts, &(struct sample){ &(struct event){ 0 }, .tid = 1 }, 0);
	g_assert(stack && stack->native->len <= WALK_FRAMES_MAX &&
		 stack->managed->len <= MANAGED_FRAMES_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input_memory process = { { read_input }, { data, size } };
	read_proc(process.bytes);

	struct cursor input = cursor_over(process.bytes);
	struct user_thread thread;
	cursor_copy(&input, &thread, sizeof(thread));
	struct span config = cursor_span(&input, RUNTIME_CONFIG_SIZE);
	if (input.overrun)
		return 0;
	g_autoptr(GByteArray) copy = g_byte_array_new();
	stack_copy_from(&process.memory, &thread, thread.registers[0], copy);
	g_assert(copy->len <= size);
	for (const struct runtime *const *runtime = runtimes; *runtime; runtime++)
		walk(*runtime, &thread, config, &process.memory);
	return 0;
}
