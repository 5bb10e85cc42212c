/*
 * Tells a code object from others that had its address. The BPF program computes this at the
 * sample, and the agent again when it reads the names. The includer defines CPYTHON_READ(reader,
 * out, size, address).
 */
#pragma once

#include <stdbool.h>

#include "agent/runtimes/cpython/config.h"

enum {
	/* The words of a code object up to its line table. They never change once it runs. */
	CODE_WORDS = 11,
	CODE_LINES_WORD = CODE_WORDS - 1,
	CODE_NAME_WORD = CODE_WORDS - 2,
	TAIL_WORDS = 8,

	/* PyASCIIObject, PyCompactUnicodeObject and PyBytesObject up to 3.11 */
	OLD_LENGTH = 16,
	OLD_ASCII_DATA = 48,
	OLD_WIDE_DATA = 72,
	OLD_BYTES_DATA = 32,
	OLD_STATE_COMPACT = 1 << 5,
	OLD_STATE_ASCII = 1 << 6,

	PRINT_OF_MADE_UP_FILE = 1,
};

struct fingerprint {
	__u64 check, detail;
	__u64 file, file_print; /* of the last code, since neighbouring frames often share it */
};

static inline __attribute__((always_inline)) __u64 hash_words(const __u64 *words, int count)
{
	__u64 hash = 0;
	for (int i = 0; i < count; i++) {
		hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15;
		hash ^= hash >> 32;
	}
	return hash;
}

/* Of the size and the last bytes. Its lowest bit says that these begin as "<string>" does. */
static inline __attribute__((always_inline)) __u64 print_tail(void *reader, __u64 data, __u64 size)
{
	__u64 tail[TAIL_WORDS] = { 0 }, taken = size;
	__asm__ volatile("" : "+r"(taken)); /* the verifier must see the bound on this register */
	if (taken > sizeof(tail))
		taken = sizeof(tail);
	CPYTHON_READ(reader, tail, taken, data + size - taken);
	return (hash_words(tail, TAIL_WORDS) + size) << 1 | ((__u8)tail[0] == '<');
}

static inline __attribute__((always_inline)) __u64 print_text(void *reader, __u64 text)
{
	struct {
		__u64 length, hash;
		__u8 state;
	} head = { 0 };
	CPYTHON_READ(reader, &head, sizeof(head), text + OLD_LENGTH);
	if (!(head.state & OLD_STATE_COMPACT))
		return head.length << 1;
	return print_tail(reader,
			  text + (head.state & OLD_STATE_ASCII ? OLD_ASCII_DATA : OLD_WIDE_DATA),
			  head.length * (head.state >> 2 & 7));
}

static inline __attribute__((always_inline)) __u64 print_bytes(void *reader, __u64 bytes)
{
	__u64 size = 0;
	CPYTHON_READ(reader, &size, sizeof(size), bytes + OLD_LENGTH);
	return print_tail(reader, bytes + OLD_BYTES_DATA, size);
}

/*
 * From 3.12 the words hold a serial number. Before, they are only addresses, which the allocator
 * hands to the next code of the same shape, so the texts count too. Code from strings may differ in
 * nothing but its lines.
 */
static inline __attribute__((always_inline)) bool
fingerprint_code(void *reader, const struct cpython_frame_layout *layout, __u64 code,
		 struct fingerprint *print)
{
	__u64 words[CODE_WORDS];
	if (!CPYTHON_READ(reader, words, sizeof(words),
			  code + layout->line_table - CODE_LINES_WORD * sizeof(__u64)))
		return false;
	print->check = hash_words(words, CODE_WORDS);
	print->detail = 0;
	if (layout->kind == CPYTHON_ENTRY_FRAMES)
		return true;

	__u64 file = layout->kind == CPYTHON_CFRAMES ? words[CODE_NAME_WORD - 2]
						     : words[CODE_NAME_WORD - 1];
	if (file != print->file) {
		print->file = file;
		print->file_print = print_text(reader, file);
	}
	print->detail = print_text(reader, words[CODE_NAME_WORD]) + 3 * print->file_print;
	if (print->file_print & PRINT_OF_MADE_UP_FILE)
		print->detail += 5 * print_bytes(reader, words[CODE_LINES_WORD]);
	return true;
}
