/* Reads pieces of an untrusted binary by their addresses, so that none of it has to stay in memory.
 */
#pragma once

#include "agent/unwind/architecture.h"
#include "shared/symbols/elf_file.h"

enum {
	LOAD_SEGMENTS_MAX = 16,
	/* So many bytes are read, searched or unpacked in the time that one is interpreted. */
	BYTES_READ_FOR_ONE = 8,
};

struct load_segment {
	uint64_t address, offset, size;
	bool executable; /* then it ends below 4 GiB in the file */
};

struct code_file {
	struct architecture architecture;
	int fd;
	uint64_t entry; /* the address at which a process starts */
	struct load_segment segments[LOAD_SEGMENTS_MAX];
	unsigned segment_count;
};

/* NULL if fd is no binary for this processor. */
Elf *code_file_open_elf(int fd, const struct architecture *architecture);

/* elf reads from fd. */
struct code_file code_file_describe(Elf *elf, int fd, const struct architecture *architecture);

/* The piece of a file that was read last. Neighbouring reads share one system call. */
typedef struct file_window {
	const struct code_file *file;
	uint64_t offset;
	size_t size, capacity;
	uint8_t *bytes;
} FileWindow;

void file_window_clear(FileWindow *window);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FileWindow, file_window_clear)

/*
 * Valid until the window's next read. It is shorter than size where the segment or the file ends.
 * The caller bounds size.
 */
struct span file_window_read(FileWindow *window, uint64_t address, size_t size);

/* Instructions, with the offset in the file and the address of the first. */
struct code {
	const struct architecture *architecture;
	struct span bytes;
	uint32_t offset;
	uint64_t address;
};

static inline uint32_t code_end(const struct code *code)
{
	return code->offset + code->bytes.size;
}

/* The part between two offsets in the file, which may be empty. */
static inline struct code code_between(const struct code *code, int64_t start, int64_t end)
{
	start = CLAMP(start, (int64_t)code->offset, (int64_t)code_end(code));
	end = CLAMP(end, start, (int64_t)code_end(code));
	uint32_t skipped = start - code->offset;
	return (struct code){ code->architecture,
			      { code->bytes.data + skipped, end - start },
			      start,
			      code->address + skipped };
}

/* The offset in the file that an address near this code has. */
static inline int64_t code_offset_of(const struct code *code, uint64_t address)
{
	return CLAMP((int64_t)(address - code->address), -(INT64_C(1) << 40), INT64_C(1) << 40) +
	       code->offset;
}
