/*
 * Describes the registers of each processor that stacks can be unwound on. Registers go by their
 * DWARF numbers.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
	REGISTERS_MAX = 33,
	NO_REGISTER = UINT8_MAX,
};

struct architecture {
	uint16_t elf_machine;
	uint8_t word_size;
	uint8_t pc, sp, fp;
	uint8_t link; /* where a call leaves its return address, or NO_REGISTER for the stack */
	uint8_t base; /* the callee-saved register that code anchors frames in besides fp */
	uint64_t callee_saved; /* a bit for each register that a function may save and reuse */
	uint8_t from_perf[REGISTERS_MAX]; /* by bit of sample_regs_user */
	uint64_t perf_mask;               /* the bits that from_perf knows */
};

extern const struct architecture architecture_x86_64, architecture_i386, architecture_arm64;

/* By the name that uname or perf gives the machine. NULL if its stacks cannot be unwound. */
const struct architecture *architecture_named(const char *name);

/* The agent's own, or NULL. */
const struct architecture *architecture_native(void);

/* That of a process whose sample has this PERF_SAMPLE_REGS_ABI, or NULL. */
const struct architecture *architecture_of_process(const struct architecture *host, uint64_t abi);
