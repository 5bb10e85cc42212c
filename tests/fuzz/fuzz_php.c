/*
 * PHP's readers. The input is a process's memory that begins with a managed frame and the
 * pieces of its names. It is also a php file, and the kinds of the frames of one sample.
 */
#include <sys/mman.h>

#include "agent/runtimes/php/anchors.h"
#include "agent/runtimes/php/layout.h"
#include "agent/runtimes/php/names.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"
#include "tests/fuzz/input_memory.h"

enum {
	FRAMES_MAX = 64,
};

static void name_frame(const struct php_layout *layout, struct span input)
{
	struct input_memory process = { { read_input }, input };
	struct managed_frame frame;
	size_t size;
	if (!memory_read(&process.memory, 0, &frame, sizeof(frame)))
		return;
	g_autoptr(GHashTable) copies = php_copies_new();
	size_t count = MIN(input.size / sizeof(frame), FRAMES_MAX);
	g_autofree struct managed_frame *listed = g_memdup2(input.data, count * sizeof(frame));
	php_copies_take(copies, &(struct sampled_frames){ .managed = listed, count });
	g_autofree struct php_names *names =
		php_names_read(layout, copies, &process.memory, &frame, &size);
	if (!names)
		return;
	g_autoptr(GString) scratch = g_string_new(NULL);
	struct source_frame place;
	if (php_names_locate(names, &process.memory, &frame, scratch, &place))
		g_assert(*place.function && (!place.file || strlen(place.file) < size));
	frame.detail ^= UINT64_C(1) << PHP_ADDRESS_BITS;
	g_assert(frame.code & PHP_OWNER_UNREAD ||
		 !php_names_read(layout, copies, &process.memory, &frame, &size));
}

/* Each byte gives a native frame and a managed one. */
static void pair_frames(struct span input)
{
	static const struct php_build build = { .interpreter = { 0, 2 },
						.call_function = { 2, 2 },
						.resume_generator = { 4, 1 },
						.globals = 5 };
	size_t count = MIN(input.size, FRAMES_MAX);
	g_autofree struct native_frame *native = g_new(struct native_frame, count);
	g_autofree struct managed_frame *managed = g_new(struct managed_frame, count);
	for (size_t i = 0; i < count; i++) {
		uint8_t byte = input.data[i];
		native[i] = (struct native_frame){ byte >> 5, 16 * (i + 1) };
		managed[i] = (struct managed_frame){ .flags = (byte & 3) |
							      (byte >> 2 & 7) * PHP_DELEGATING };
	}
	struct sampled_frames frames = { native, count, true, managed, count };
	php_set_anchors(&build, 0, count == FRAMES_MAX, &frames);
	uint64_t last = 0;
	for (size_t i = 0; i < frames.managed_count; i++) {
		g_assert(!managed[i].anchor || managed[i].anchor > last);
		last = managed[i].anchor ?: last;
	}
}

static void inspect_file(struct span input)
{
	g_auto(Fd) fd = memfd_create("php", 0);
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = fd_write_all(fd, input, "the input") ?: elf_file_open(fd, &elf);
	char version[RUNTIME_VERSION_SIZE] = "";
	if (!err)
		g_free(php_build_inspect(&(struct runtime_file){ elf, fd, "php" }, version));
	g_assert(g_str_is_ascii(version));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { data, size };
	name_frame(php_layout_of("8.2.0"), input);
	pair_frames(input);
	inspect_file(input);
	return 0;
}
