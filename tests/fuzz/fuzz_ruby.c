/*
 * Ruby's readers. The input is a process's memory, which begins with the variables that the file
 * exports. It is also that file, and the kinds of the frames of one sample.
 */
#include <sys/mman.h>

#include "agent/runtimes/ruby/anchors.h"
#include "agent/runtimes/ruby/code.h"
#include "agent/runtimes/ruby/probe.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"
#include "tests/fuzz/failing_memory.h"
#include "tests/fuzz/input_memory.h"

enum {
	BIAS = 1 << 16, /* lower numbers are not taken for addresses */
	SAMPLED_FRAME = 128,
	FRAMES_MAX = 64,
};

struct sampled_method {
	const struct ruby_heap *heap;
	struct managed_frame frame;
};

static bool read_biased(struct memory *memory, uint64_t address, void *out, size_t size)
{
	return read_input(memory, address - BIAS, out, size);
}

static bool is_readable(struct memory *memory, const void *context)
{
	const struct sampled_method *method = context;
	struct ruby_heap heap = { memory, method->heap->version, method->heap->places };
	struct ruby_code *code = ruby_code_read(&heap, &method->frame);
	bool found = code;
	ruby_code_free(code);
	return found;
}

/* While the heap is compacted, a method whose class has moved must not pass for one without. */
static void move_owner(const struct sampled_method *method, struct span input)
{
	uint64_t field = method->frame.detail + offsetof(struct ruby_method_entry, owner);
	uint64_t owner = memory_u64(method->heap->memory, field);
	if (!method->frame.detail || !(method->frame.flags & RUBY_C_METHOD) ||
	    !ruby_is_pointer(owner) || owner - BIAS >= input.size)
		return;
	g_autofree uint8_t *moved = g_memdup2(input.data, input.size);
	moved[owner - BIAS] = RUBY_TYPE_MOVED;
	struct input_memory process = { { read_biased }, { moved, input.size } };
	g_assert(memory_u64(&process.memory, field) != owner ||
		 !is_readable(&process.memory, method));
}

static void name_frame(const struct ruby_heap *heap, struct managed_frame frame)
{
	struct ruby_code *code = ruby_code_read(heap, &frame);
	if (!code)
		return;
	for (uint64_t position = 1; position <= 1ULL << 32; position *= 4)
		g_assert(strlen(ruby_code_locate(code, position - 1).function) <
			 ruby_code_size(code));
	ruby_code_free(code);
	sweep_failures(heap->memory, is_readable, &(struct sampled_method){ heap, frame });
	frame.check++;
	g_assert(!ruby_code_read(heap, &frame));
}

/* The frame of a C method as that of a Ruby method, with a check that no fuzzer would guess. */
static struct managed_frame frame_in_body(const struct ruby_heap *heap, struct managed_frame frame)
{
	uint64_t iseq =
		memory_u64(heap->memory, frame.code + offsetof(struct ruby_definition, iseq));
	struct ruby_body body = { 0 };
	frame.code = memory_u64(heap->memory, iseq + RUBY_ISEQ_BODY);
	memory_read(heap->memory, frame.code, &body, sizeof(body));
	frame.check = ruby_body_check(&body, frame.check);
	frame.flags ^= RUBY_C_METHOD;
	return frame;
}

static void read_process(const struct ruby_version *version, struct span input)
{
	struct ruby_build build = { .version = version,
				    .classes = { 0, 8, 16, 24 },
				    .argv0 = 32,
				    .vm = 40,
				    .symbols = { 48, 64 } };
	struct input_memory process = { { read_biased }, input };
	struct ruby_heap heap = { &process.memory, version };
	struct managed_frame frame;
	if (ruby_probe(&build, BIAS, &heap) != RUBY_FITS ||
	    !memory_read(heap.memory, BIAS + SAMPLED_FRAME, &frame, sizeof(frame)))
		return;
	name_frame(&heap, frame);
	move_owner(&(struct sampled_method){ &heap, frame }, input);
	name_frame(&heap, frame_in_body(&heap, frame));
}

/* Each byte gives a native frame and a managed one. */
static void set_anchors(struct span input)
{
	static const struct ruby_build build = { .interpreter = { { 0, 2 }, { 2, 2 } },
						 .text = { 0, 6 } };
	size_t count = MIN(input.size, FRAMES_MAX);
	g_autofree struct native_frame *native = g_new(struct native_frame, count);
	g_autofree struct managed_frame *managed = g_new(struct managed_frame, count);
	for (size_t i = 0; i < count; i++) {
		uint8_t byte = input.data[i];
		native[i] = (struct native_frame){ byte >> 5, 16 * (i + 1) };
		managed[i] = (struct managed_frame){
			.anchor = byte & (4 | 8) ? 16 * (byte >> 4) : 0,
			.flags = (byte & 2) * MANAGED_ENTRY / 2 | (byte & 13) * RUBY_C_METHOD,
		};
	}
	if (!count)
		return;
	struct sampled_frames frames = { native, count - input.data[0] % count, input.size % 2,
					 managed, count };
	ruby_set_anchors(&build, 0, &frames);
	g_assert(frames.managed_count <= count);
}

static void inspect_file(struct span input)
{
	g_auto(Fd) fd = memfd_create("libruby.so", 0);
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = fd_write_all(fd, input, "the file") ?: elf_file_open(fd, &elf);
	char version[RUNTIME_VERSION_SIZE];
	struct runtime_file file = { elf, fd, "libruby.so" };
	g_autofree struct ruby_build *build = err ? NULL : ruby_build_inspect(&file, version);
	if (!build)
		return;
	struct input_memory process = { { read_input }, input };
	struct ruby_config config = { 0 };
	ruby_thread_slots_configure(&build->slots, &process.memory, 0, &config);
	g_assert(config.slot_count && config.slot_count <= RUBY_SLOTS_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { data, size };
	for (unsigned minor = 1; ruby_version_find(minor); minor++)
		read_process(ruby_version_find(minor), input);
	set_anchors(input);
	inspect_file(input);
	return 0;
}
