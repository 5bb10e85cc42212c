/*
 * Reads the entries of call frame information (CFI) in .eh_frame and .debug_frame: an FDE for each
 * function, and the CIEs that they share.
 */
#pragma once

#include "agent/unwind/code_file.h"
#include "shared/cursor.h"

enum {
	/* The largest CIE that is read. libdw may read up to 9 times its size past a bad one. */
	CIE_SIZE_MAX = 256,
	FDE_SIZE_MAX = 1 << 20,
};

struct cie {
	const struct architecture *architecture; /* NULL in one that was never read */
	uint64_t position;
	uint64_t code_factor, data_factor, return_register;
	uint8_t address_encoding;
	bool sized_augmentation, signal_frame;
	struct span instructions;
};

struct fde {
	uint64_t start, size; /* of the code, as linked */
	struct span instructions;
	uint64_t instructions_position;
};

/* An entry's position is its address in .eh_frame, and its offset in .debug_frame. */
typedef struct cfi_reader {
	const struct code_file *file;
	struct span debug_frame; /* empty for .eh_frame, which is read from the file */
	FileWindow fdes, cies;
	struct cie cie; /* that of the last FDE */
	uint8_t cie_bytes[16 * CIE_SIZE_MAX];
} CfiReader;

static inline CfiReader cfi_reader_over(const struct code_file *file, struct span debug_frame)
{
	return (CfiReader){ file, debug_frame, { file }, { file } };
}

void cfi_reader_clear(CfiReader *reader);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CfiReader, cfi_reader_clear)

/*
 * False if the entry at position is no sound FDE. The FDE is valid until the next call. Either way
 * *next becomes the position of what follows, or UINT64_MAX if that is unknown.
 */
bool cfi_read_fde(CfiReader *reader, uint64_t position, uint64_t *next, struct fde *fde);
