/* What the agent and the BPF programs that walk stacks tell each other. */
#pragma once

#include "agent/bpf/managed_frame.h"

enum {
	WALK_REGISTERS = 33, /* by their DWARF numbers */
	WALK_FRAMES_MAX = 7680,
	WALK_PROGRAMS_MAX = 16,

	SPACE_SLOTS = 2048,
	SPACE_MAPPINGS = 128,

	/* Rows are published a page of code at a time, and indexed by the line. */
	CODE_PAGE_BITS = 16,
	CODE_LINE_BITS = 10,
	CODE_PAGE_LINES = 1 << (CODE_PAGE_BITS - CODE_LINE_BITS),
	CODE_PAGES_MAX = 1 << 14,
	ROW_SEGMENTS = 16,
	ROW_SEGMENT_WORDS = 1 << 18,
	WALK_RULES_MAX = 1 << 15,

	PART_WORDS = 1024,
	CLOCKS_PER_CPU = 8,
};

enum walk_rule_kind {
	WALK_RULE_COPY,       /* only the agent can go on, with a copy of the stack */
	WALK_RULE_REGISTER,   /* the CFA is a register plus an offset */
	WALK_RULE_MEMORY,     /* the CFA is the word at that address, plus the addend */
	WALK_RULE_POINTER,    /* the frame pointer leads on, even to another stack */
	WALK_RULE_SIGNAL,     /* the kernel's signal frame is at sp */
	WALK_RULE_OUTERMOST,  /* there is no caller */
	WALK_RULE_GOROUTINE,  /* the CFA is the sp that Go has saved, plus the offset */
	WALK_RULE_UNANALYSED, /* a caller goes by its frame pointer; other frames need the agent */
	WALK_RULE_NO_CALL,    /* no call returns to the next byte, so that is a fiber's bottom */
};

/* As fp_at: a realigned frame, where fp points to the saved one, and base_at counts from there. */
enum {
	SAVED_AT_FP = 1
};

/* Has no padding. */
struct walk_rule {
	__u8 kind, reg;
	__u8 index; /* plus one, a register that counts further words from reg; or 0 */
	__u8 addend;
	__s32 offset;
	__s32 return_at, fp_at, base_at; /* from the CFA; 0 for a register that is unchanged */
};

struct walk_rules {
	struct walk_rule at[WALK_RULES_MAX];
};

/*
 * Holds blocks, one for each page of code. A block has the row in which each line begins and the
 * last row, and then the rows: the offset in the page times 65,536, plus the rule's number.
 */
struct row_segment {
	__u32 words[ROW_SEGMENT_WORDS];
};

/* The key of a block's place, which counts words through all segments. */
struct code_page {
	__u32 module, page;
};

struct space_mapping {
	__u64 start, end; /* unused ones start at INT64_MAX */
	__u32 module;     /* the agent's number for a file, or 0 for other code */
	__u32 offset;     /* in the file */
};

/* What is known of an address space. It never changes while it has its id. */
struct space {
	__u32 id;      /* its slot, plus a multiple of SPACE_SLOTS; never 0 */
	__u32 program; /* 0 for native code alone, or a runtime's number plus one */
	__u64 address_mask;
	__u64 config[RUNTIME_CONFIG_SIZE / sizeof(__u64)];
	struct space_mapping mappings[SPACE_MAPPINGS];
};

/* Kept with a process's first thread. */
struct process_space {
	__u64 exec_count; /* plus one, once a sample has seen it */
	__u32 id, unused;
};

enum hit_filter {
	HITS_OF_ALL,
	HITS_OF_MARKED,
	HITS_OF_CGROUP,
};

struct walk_settings {
	__u32 hit_filter;
	__u32 copy_credit; /* bytes that one CPU may send from one drain to the next */
	__u32 drains;      /* counts those, from 1 on */
};

/* Of a whole CPU's clock. Its place among that CPU's is its id's remainder. */
struct clock_ticks {
	__u64 id;       /* which the agent writes */
	__u64 next_due; /* as a value of its counter, or 0 */
	__u64 skipped_ns;
};

/* The top byte of a word among frames. */
enum word_tag {
	WORD_PC,
	WORD_SP,        /* that of the pc before; only in a process with a runtime */
	WORD_MANAGED,   /* a struct managed_frame follows */
	WORD_REGISTERS, /* has enum frame_flag; the registers of the frame to go on from follow */
	WORD_CHAIN,     /* a return address that frame pointers lead to from there */
	WORD_TAG_SHIFT = 56,
};

enum frame_flag {
	FRAME_INTERRUPTED = 1 << 0,  /* pc is the next instruction, and all registers are known */
	FRAME_FROM_POINTER = 1 << 1, /* a frame pointer led here */
};

enum part_flag {
	PART_STACK = 1 << 0, /* the words are the next piece of the stack, and no frames */
	PART_LAST = 1 << 1,
	/* The last part has these. */
	PART_WHOLE = 1 << 2,
	PART_MANAGED_CUT = 1 << 3,
};

/* A walk reaches the ring in parts, just ahead of its sample. */
struct part_header {
	__u64 sp;    /* the sample's */
	__u32 space; /* or 0 */
	__u16 index;
	__u8 flags;
	__u8 rationed; /* the walk is for a tracepoint of which only some hits are samples */
	__u64 count;   /* of words */
};
