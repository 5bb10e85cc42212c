/*
 * V8's readers. The input is a process's memory that begins with the addresses of a function and of
 * a block of code. It is also a node file.
 */
#include <sys/mman.h>

#include "agent/runtimes/v8/code_names.h"
#include "agent/runtimes/v8/function.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"
#include "tests/fuzz/input_memory.h"
#include "tests/fuzz/v8_layout.h"

static void name_frame(const struct v8_heap *heap, V8Scripts *scripts, struct managed_frame frame)
{
	size_t size;
	V8CodeNames *names = v8_code_names_read(heap, scripts, &frame, &size);
	if (!names)
		return;
	for (uint32_t position = 0; position < V8_BLOCK_SIZE; position++) {
		struct source_frame places[INLINED_FRAMES_MAX];
		int count = v8_code_names_locate(names, position, places);
		for (int i = 0; i < count; i++)
			g_assert(g_utf8_validate(places[i].function, -1, NULL) &&
				 (!places[i].file || strlen(places[i].file) < size));
	}
	v8_code_names_free(names);
	frame.detail++;
	g_assert((frame.check & V8_KIND_MASK) > V8_FRAME_BARE_CODE ||
		 !v8_code_names_read(heap, scripts, &frame, &size));
}

static void read_process(const struct v8_layout *layout, struct span input)
{
	struct input_memory process = { { read_input }, input };
	struct v8_heap heap = { layout, &process.memory };
	uint64_t shared = memory_u64(heap.memory, 0);
	uint64_t block = memory_u32(heap.memory, 8) & -(uint64_t)V8_BLOCK_SIZE;
	__u64 words[V8_BLOCK_WORDS] = { 0 };
	memory_read(heap.memory, block, words, sizeof(words));
	uint64_t check = v8_block_check(block, v8_block_hash(words));
	V8Scripts *scripts = v8_scripts_new();
	for (unsigned kind = 0; kind <= V8_KIND_MASK; kind++) {
		uint64_t detail = kind == V8_FRAME_BARE_CODE ? v8_block_hash(words)
							     : v8_function_identity(&heap, shared);
		name_frame(&heap, scripts,
			   (struct managed_frame){ 0, shared, check | kind, detail });
	}
	v8_scripts_free(scripts);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { data, size };
	struct v8_layout layout = small_v8_layout();
	read_process(&layout, input);
	layout.stream_type = 0; /* as in Node 18 */
	layout.scope_first_variable = 3;
	read_process(&layout, input);

	g_auto(Fd) node = memfd_create("node", 0);
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = fd_write_all(node, input, "the input") ?: elf_file_open(node, &elf);
	if (!err && v8_layout_read(&(struct runtime_file){ elf, node, "node" }, &layout))
		read_process(&layout, input);
	return 0;
}
