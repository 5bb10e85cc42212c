/* CPython's readers. The input is both a process's memory, from address 0, and its python file. */
#include <sys/mman.h>

#include "agent/runtimes/cpython/build.h"
#include "agent/runtimes/cpython/code.h"
#include "agent/runtimes/cpython/key_slot.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"
#include "tests/fuzz/input_memory.h"

#define CPYTHON_READ(reader, out, size, address) memory_read(reader, address, out, size)
#include "agent/runtimes/cpython/fingerprint.h"

enum {
	CODE_ADDRESS = 64,
};

static void read_process(const struct cpython_layout *layout, struct span input)
{
	struct input_memory process = { { read_input }, input };
	struct cpython_key_slot slot;
	cpython_find_key_slot(layout, &process.memory, 0, &slot);

	struct fingerprint print = { 0 };
	fingerprint_code(&process.memory, &layout->frames, CODE_ADDRESS, &print);
	struct managed_frame frame = { 0, CODE_ADDRESS, print.check, print.module_file };
	size_t size;
	CpythonCode *code = cpython_code_read(layout, &process.memory, &frame, &size);
	if (!code)
		return;
	for (uint64_t position = 1; position <= 1ULL << 32; position *= 4) {
		struct source_frame place;
		cpython_code_locate(code, position - 1, &place);
		g_assert(strlen(place.function) + strlen(place.file) < size);
	}
	cpython_code_free(code);
	frame.check ^= 2;
	g_assert(!cpython_code_read(layout, &process.memory, &frame, &size));
}

static void read_file(struct span input)
{
	g_auto(Fd) fd = memfd_create("python", 0);
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = fd_write_all(fd, input, "the input") ?: elf_file_open(fd, &elf);
	if (err)
		return;
	char version[RUNTIME_VERSION_SIZE];
	g_autofree struct cpython_build *build =
		cpython_build_inspect(&(struct runtime_file){ elf, fd, "python" }, version);
	g_assert(g_str_is_ascii(version));
	if (build)
		read_process(&build->layout, input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { data, size };
	struct cpython_layout layout;
	for (uint32_t minor = 9; cpython_layout_of_version(minor, &layout); minor++)
		read_process(&layout, input);
	read_file(input);
	return 0;
}
