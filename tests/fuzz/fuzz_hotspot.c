/*
 * HotSpot's readers. The input is both its library and a process's memory. The memory repeats
 * through all addresses, so that any pointer leads somewhere.
 */
#include <sys/mman.h>

#include "agent/runtimes/hotspot/hotspot.h"
#include "agent/runtimes/hotspot/nmethod.h"
#include "agent/runtimes/hotspot/stub.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"
#include "tests/fuzz/failing_memory.h"
#include "tests/fuzz/input_memory.h"

enum {
	CODE_ADDRESS = 8,
};

struct sampled_code {
	const struct vm_layout *layout;
	struct managed_frame frame;
};

/* Where Java 11 to 22, 23 and 24, and 25 keep debug data. The offsets are only small. */
static const struct debug_layout generations[] = {
	{ .metadata = 24, .pcs = 28, .scopes = 32, .pcs_end = 40 },
	{ .metadata = 24,
	  .pcs = 28,
	  .scopes = 32,
	  .immutable_size = 36,
	  .immutable_data = 40,
	  .data = 48 },
	{ .metadata = 24,
	  .pcs = 28,
	  .scopes = 32,
	  .immutable_size = 36,
	  .immutable_data = 40,
	  .mutable_size = 48,
	  .mutable_data = 56 },
};

static const struct vm_layout small_layout = {
	.config = {
		.block_header_size = 8,
		.blob = { .name = 0, .method = 8, .compile_id = 16, .level = 16, .size = 20,
			  .nmethod_size = 64 },
		.method = { .const_method = 0, .pool = 0, .code_size = 8, .bytecodes = 20,
			    .holder = 0, .class_name = 0 },
	},
	.names = { .name_index = 10, .flags = 12, .words = 16, .pool_length = 8, .source_file = 12,
		   .pool_size = 8, .symbol_body = 2 },
	.stub_list = CODE_ADDRESS + 24,
};

static bool read_repeated(struct memory *memory, uint64_t address, void *out, size_t size)
{
	size_t period = ((struct input_memory *)memory)->bytes.size;
	return period && read_input(memory, address % period, out, size);
}

static bool is_readable(struct memory *memory, const void *context)
{
	const struct sampled_code *code = context;
	size_t size;
	if (code->frame.flags & HOTSPOT_STUB) {
		StubBlob *blob = stub_blob_read(code->layout, memory, &code->frame, &size);
		bool found = blob;
		stub_blob_free(blob);
		return found;
	}
	if (code->frame.flags & HOTSPOT_COMPILED) {
		g_autoptr(Nmethod) nmethod =
			nmethod_read(code->layout, memory, &code->frame, &size);
		return nmethod;
	}
	g_autoptr(JavaMethod) method =
		java_method_read_interpreted(code->layout, memory, &code->frame, &size);
	return method;
}

/* In small_layout, each link from a Method to its class's name is a struct's first word. */
static void read_interpreted(struct memory *memory, uint64_t method)
{
	uint64_t const_method = memory_u64(memory, method);
	struct sampled_code code = { &small_layout, { .code = method, .check = const_method } };
	code.frame.detail = memory_u64(memory, const_method + small_layout.config.method.code_size);
	for (int link = 0; link < 3; link++)
		code.frame.check = memory_u64(memory, code.frame.check);
	sweep_failures(memory, is_readable, &code);
	code.frame.detail++;
	g_assert(!is_readable(memory, &code));
}

static void read_compiled(const struct vm_layout *layout, struct memory *memory)
{
	const struct blob_layout *blob = &layout->config.blob;
	struct managed_frame frame = {
		.code = CODE_ADDRESS,
		.check = memory_u32(memory, CODE_ADDRESS + blob->compile_id),
		.detail = memory_u64(memory, CODE_ADDRESS + blob->method),
		.flags = HOTSPOT_COMPILED,
	};
	sweep_failures(memory, is_readable, &(struct sampled_code){ layout, frame });
	read_interpreted(memory, frame.detail);
	size_t size;
	g_autoptr(Nmethod) nmethod = nmethod_read(layout, memory, &frame, &size);
	for (; nmethod && frame.position < 64; frame.position++) {
		struct source_frame places[INLINED_FRAMES_MAX];
		frame.flags = frame.position % 2 ? HOTSPOT_AT_CALL : 0;
		int count = nmethod_locate(nmethod, &frame, places);
		g_assert(count == -1 || (count > 0 && count <= INLINED_FRAMES_MAX));
		for (int i = 0; i < count; i++)
			g_assert(strchr(places[i].function, '.') &&
				 strlen(places[i].function) < size);
	}
	frame.check++;
	g_assert(!nmethod_read(layout, memory, &frame, &size));
}

static void read_stub(struct memory *memory)
{
	struct managed_frame frame = { 0, CODE_ADDRESS, memory_u64(memory, CODE_ADDRESS), 1 << 16 };
	size_t size;
	StubBlob *blob = stub_blob_read(&small_layout, memory, &frame, &size);
	g_assert(!blob || g_str_is_ascii(stub_blob_name(blob, 1)));
	stub_blob_free(blob);
	frame.flags = HOTSPOT_STUB;
	sweep_failures(memory, is_readable, &(struct sampled_code){ &small_layout, frame });
}

static void configure(const struct hotspot_build *build, struct memory *memory)
{
	uint64_t config[RUNTIME_CONFIG_SIZE / sizeof(uint64_t)] = { 0 };
	void *instance = hotspot_runtime.attach(build, 0);
	hotspot_runtime.configure(instance, memory, config);
	hotspot_runtime.free_instance(instance);
}

static void read_file(struct span input)
{
	g_auto(Fd) fd = memfd_create("libjvm.so", 0);
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = fd_write_all(fd, input, "the input") ?: elf_file_open(fd, &elf);
	if (err)
		return;
	char version[RUNTIME_VERSION_SIZE] = "";
	g_free(hotspot_runtime.inspect(&(struct runtime_file){ elf, fd, "libjvm.so" }, version));
	g_assert(g_str_is_ascii(version));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input_memory process = { { read_repeated }, { data, size } };
	for (size_t i = 0; i < G_N_ELEMENTS(generations); i++) {
		struct vm_layout layout = small_layout;
		layout.debug = generations[i];
		layout.debug.pc_size = 8;
		layout.debug.pc_scope = 4;
		layout.numbers_avoid_zero = i > 0;
		read_compiled(&layout, &process.memory);
	}
	read_stub(&process.memory);

	struct hotspot_build build = { .major_version = 17 };
	for (size_t table = 0; table < VM_TABLE_COUNT; table++)
		for (size_t i = 0; i < VM_SYMBOL_COUNT; i++)
			build.symbols.at[table][i] =
				(table * VM_SYMBOL_COUNT + i) * sizeof(uint64_t);
	configure(&build, &process.memory);
	read_file(process.bytes);
	return 0;
}
