/* Defines a site: one instruction of one file, to which a probe is attached. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
	PROBE_FILE_SITES_MAX = 256, /* of one probe in one file */
	USDT_ARGUMENTS_MAX = 12,
	USDT_NO_REGISTER = -1,
};

enum usdt_location {
	USDT_UNREADABLE, /* in a vector register, or in a form that is not known */
	USDT_CONSTANT,   /* offset is the value */
	USDT_REGISTER,   /* base >> shift */
	USDT_MEMORY,     /* at base + (index << shift) + offset */
};

/*
 * Registers are byte offsets of 64-bit words in the kernel's struct pt_regs. A global variable has
 * the instruction pointer as its base, which holds the site's address when the probe fires.
 */
struct usdt_argument {
	enum usdt_location location;
	int16_t base, index; /* or USDT_NO_REGISTER, which counts as 0 */
	uint8_t shift;
	uint8_t size; /* 1, 2, 4 or 8: the value is so many low bytes */
	bool is_signed;
	bool is_float; /* the bytes are those of a floating-point number */
	int64_t offset;
};

struct probe_site {
	/* "/proc/self/fd/N": it leads the agent to the file even if that is deleted or contained.
	 */
	const char *path;
	const char *shown_path; /* for messages */
	uint64_t offset;        /* in the file */
	bool is_go;             /* a Go function, whose arguments follow Go's register ABI */

	/* Only for USDT. Two sites of one probe may differ in all of these. */
	uint64_t semaphore_offset; /* in the file, for the kernel's ref_ctr_offset; or 0 */
	unsigned argument_count;
	struct usdt_argument arguments[USDT_ARGUMENTS_MAX];
};
