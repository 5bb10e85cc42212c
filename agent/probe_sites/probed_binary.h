/* Reads the symbols and the layout of an untrusted binary. Addresses are the file's own. */
#pragma once

#include "agent/symbols/eh_frame.h"
#include "agent/unwind/code_file.h"

struct binary_symbol {
	const char *name; /* without its version */
	uint64_t address, size;
	uint8_t type; /* such as STT_FUNC */
	bool local;
};

struct probed_files {
	int fd;
	int debug_fd; /* its separate debug file, or -1 */
	/* A recorded process may have written that file, so it names only known functions. */
	bool debug_untrusted;
};

typedef struct probed_binary {
	Elf *elf, *debug;
	struct code_file code;
	FunctionList unwound; /* the functions that have CFI */
	GArray *functions;    /* struct binary_symbol, in order of address */
	GArray *variables;    /* the same, in no order */
	GPtrArray *imports;   /* the names of undefined symbols */
	GHashTable *stubs;    /* of the PLT, by address: the index in .dynsym, or 0 for an IFUNC */
	GStringChunk *names;
	bool has_all_names; /* it is not stripped, or has a debug file */
	bool is_go;
} ProbedBinary;

/* Fails for what is no program or library of the agent's own processor. It borrows the files. */
struct error *probed_binary_open(const struct probed_files *files, ProbedBinary **binary);
void probed_binary_free(ProbedBinary *binary);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProbedBinary, probed_binary_free)

static inline const struct binary_symbol *probed_binary_function(const ProbedBinary *binary,
								 unsigned index)
{
	return &g_array_index(binary->functions, struct binary_symbol, index);
}

/* The index of the first function at or above the address. */
unsigned probed_binary_search(const ProbedBinary *binary, uint64_t address);

/* The function that holds the address, named or not. Its size is 0 if there is none. */
struct function_extent probed_binary_extent(const ProbedBinary *binary, uint64_t address);

/*
 * Whether the address is a stub of the PLT. Then *target is what it jumps to, with an address of 0
 * if that lies in another file, and an empty name for an IFUNC.
 */
bool probed_binary_follow_stub(const ProbedBinary *binary, uint64_t address,
			       struct binary_symbol *target);

/* False unless the file holds the address, in a segment that is executable or not, as asked. */
bool probed_binary_offset(const ProbedBinary *binary, uint64_t address, bool executable,
			  uint64_t *offset);
