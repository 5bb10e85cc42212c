/*
 * Reads an untrusted binary's .eh_frame_hdr, where the linker lists the functions that have CFI,
 * and the encoded addresses that it and .eh_frame hold. Addresses are the file's own.
 */
#pragma once

#include "shared/cursor.h"
#include "shared/symbols/elf_file.h"

enum {
	LOADED_FUNCTIONS_MAX = 1 << 21
};

/* A number in a DW_EH_PE encoding's format. An unknown format overruns the cursor. */
uint64_t eh_frame_read_number(struct cursor *cursor, uint8_t encoding, unsigned word_size);

/* The same with the encoding's base, from a cursor over bytes that start at position. */
uint64_t eh_frame_read_address(struct cursor *cursor, uint64_t position, uint8_t encoding,
			       unsigned word_size);

/* The addresses of a function and of its FDE, less that of .eh_frame_hdr. */
struct listed_function {
	int32_t start, fde;
};

struct eh_frame_hdr {
	uint64_t address;
	uint64_t eh_frame; /* the address of that section, or 0 */
	uint64_t list_address, list_offset;
	uint32_t count; /* of the list, which lies within a segment; 0 if there is no usable one */
};

/* elf reads from fd. All zero if the file has no such header. */
struct eh_frame_hdr eh_frame_hdr_read(Elf *elf, int fd);

/* The whole list in memory, in the order of addresses. */
typedef struct function_list {
	uint64_t base;
	uint32_t count;
	struct listed_function *functions;
} FunctionList;

/* Empty if the file has no list, or one that is out of order or past LOADED_FUNCTIONS_MAX. */
FunctionList function_list_load(Elf *elf, int fd);
void function_list_clear(FunctionList *list);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FunctionList, function_list_clear)

/* A function reaches to the next one here, so its size includes padding and code without CFI. */
struct function_extent {
	uint64_t address, size, fde;
	uint32_t index;
};

/* The last function has no known end, so index is below the count less one. */
struct function_extent function_list_at(const FunctionList *list, uint32_t index);

/* The function that holds the address, or all zero. */
struct function_extent function_list_find(const FunctionList *list, uint64_t address);
