/*
 * Tells a code object from others that had its address. The BPF program computes this at the
 * sample, and the agent again when it reads the names. The includer defines CPYTHON_READ(reader,
 * out, size, address).
 */
#pragma once

#include <stdbool.h>

#include "agent/runtimes/cpython/config.h"

#define SHARED_INLINE static inline __attribute__((always_inline))
#define MODULE_BODY_NAME "<module>"

enum {
	/* The words of a code object up to its line table. They never change once it runs. */
	CODE_WORDS = 11,
	CODE_LINES_WORD = CODE_WORDS - 1,
	CODE_NAME_WORD = CODE_WORDS - 2,
	TAIL_WORDS = 8,

	/* PyBytesObject up to 3.11 */
	BYTES_SIZE = 16,
	BYTES_DATA = 32,

	/* The bits of a str's state that follow its kind */
	TEXT_COMPACT = 8,
	TEXT_ASCII = 16,

	PRINT_OF_MADE_UP_FILE = 1,
};

struct fingerprint {
	/*
	 * A module's body is freed right after its import, but its file's name lives on. So for one
	 * of those, module_file is the address of that name, and the low half of check its print.
	 */
	__u64 check, module_file;
	__u64 file, file_print; /* of the last code, since neighbouring frames often share it */
};

/* Where a str keeps its characters. */
struct text_place {
	__u64 data, length;
	__u32 width; /* of a character; 0 if it cannot be read */
};

SHARED_INLINE struct text_place find_text(void *reader, const struct cpython_text_layout *layout,
					  __u64 text)
{
	struct {
		__u64 length, hash;
		__u32 state;
	} head = { 0 };
	CPYTHON_READ(reader, &head, sizeof(head), text + layout->state - 2 * sizeof(__u64));
	__u32 state = head.state >> layout->kind_bit % 32;
	bool compact = state & TEXT_COMPACT, ascii = state & TEXT_ASCII;
	__u64 data = text + (compact && ascii ? layout->ascii_data : layout->wide_data);
	if (!compact)
		CPYTHON_READ(reader, &data, sizeof(data), data);
	return (struct text_place){ data, head.length, state & 7 };
}

SHARED_INLINE __u64 hash_words(const __u64 *words, int count)
{
	__u64 hash = 0;
	for (int i = 0; i < count; i++) {
		hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15;
		hash ^= hash >> 32;
	}
	return hash;
}

/* Its lowest bit says that the bytes begin as "<string>" does. */
SHARED_INLINE __u64 print_of(const __u64 tail[TAIL_WORDS], __u64 size)
{
	return (hash_words(tail, TAIL_WORDS) + size) << 1 | ((__u8)tail[0] == '<');
}

/* The print of an object covers its size and its last bytes. */
SHARED_INLINE __u64 print_tail(void *reader, __u64 data, __u64 size)
{
	__u64 tail[TAIL_WORDS] = { 0 }, taken = size;
	__asm__ volatile("" : "+r"(taken)); /* the verifier must see the bound on this register */
	if (taken > sizeof(tail))
		taken = sizeof(tail);
	CPYTHON_READ(reader, tail, taken, data + size - taken);
	return print_of(tail, size);
}

/* All ones for a negative number. A branch would multiply the verifier's work. */
SHARED_INLINE __u64 sign_mask(__s64 number)
{
	number >>= 63;
	__asm__ volatile("" : "+r"(number));
	return number;
}

/* Most texts are short and ASCII, and one read gives their header with their characters. */
SHARED_INLINE bool print_short_text(void *reader, const struct cpython_text_layout *layout,
				    __u64 text, __u64 *print)
{
	struct {
		__u64 head[4], data[TAIL_WORDS];
	} whole;
	if (!CPYTHON_READ(reader, &whole, sizeof(whole),
			  text + layout->ascii_data - sizeof(whole.head)))
		return false;
	/* Up to 3.11 another word follows the state. */
	__u64 old = sign_mask((__s64)layout->state + 8 - layout->ascii_data);
	__u64 length = (whole.head[0] & old) | (whole.head[1] & ~old);
	__u64 state = ((whole.head[2] & old) | (whole.head[3] & ~old)) >> layout->kind_bit % 32;
	if (state % 32 != (1 | TEXT_COMPACT | TEXT_ASCII) || length > sizeof(whole.data))
		return false;
	for (int i = 0; i < TAIL_WORDS; i++) {
		__s64 left = (__s64)length - 8 * i;
		whole.data[i] &=
			(((1ULL << length % 8 * 8) - 1) | sign_mask(7 - left)) & ~sign_mask(left);
	}
	*print = print_of(whole.data, length);
	return true;
}

SHARED_INLINE __u64 print_text(void *reader, const struct cpython_text_layout *layout, __u64 text)
{
	__u64 print;
	if (print_short_text(reader, layout, text, &print))
		return print;
	struct text_place place = find_text(reader, layout, text);
	return print_tail(reader, place.data, place.length * place.width);
}

SHARED_INLINE __u64 print_bytes(void *reader, __u64 bytes)
{
	__u64 size = 0;
	CPYTHON_READ(reader, &size, sizeof(size), bytes + BYTES_SIZE);
	return print_tail(reader, bytes + BYTES_DATA, size);
}

SHARED_INLINE bool is_print_of_module_body(__u64 print)
{
	__u64 tail[TAIL_WORDS] = { 0 };
	__builtin_memcpy(tail, MODULE_BODY_NAME, sizeof(*tail));
	return print == print_of(tail, sizeof(*tail));
}

/*
 * From 3.12 the words hold a serial number. Before, they are only addresses, which the allocator
 * hands to the next code of the same shape, so the texts count too. Code from strings may differ in
 * nothing but its lines.
 */
SHARED_INLINE bool fingerprint_code(void *reader, const struct cpython_frame_layout *layout,
				    __u64 code, struct fingerprint *print)
{
	__u64 words[CODE_WORDS];
	if (!CPYTHON_READ(reader, words, sizeof(words),
			  code + layout->line_table - CODE_LINES_WORD * sizeof(__u64)))
		return false;
	print->check = hash_words(words, CODE_WORDS);
	print->module_file = 0;
	bool has_serial = layout->kind == CPYTHON_ENTRY_FRAMES;
	if (has_serial && words[1] >> 32 != 1)
		return true; /* by its first line it is no module */

	__u64 file = layout->kind == CPYTHON_FRAME_OBJECTS ? words[CODE_NAME_WORD - 1]
							   : words[CODE_NAME_WORD - 2];
	if (file != print->file) {
		print->file = file;
		print->file_print = print_text(reader, &layout->text, file);
	}
	__u64 name_print = print_text(reader, &layout->text, words[CODE_NAME_WORD]);
	print->check += name_print + 3 * print->file_print;
	if (!has_serial && print->file_print & PRINT_OF_MADE_UP_FILE)
		print->check += 5 * print_bytes(reader, words[CODE_LINES_WORD]);
	if (is_print_of_module_body(name_print)) {
		print->check = print->check << 32 | (__u32)print->file_print;
		print->module_file = file;
	}
	return true;
}
