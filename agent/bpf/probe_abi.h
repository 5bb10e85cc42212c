/* What the agent and the BPF programs of probes tell each other. */
#pragma once

#include "agent/bpf/filter_abi.h"

/* The system in the format of every probe. */
#define PROBE_SYSTEM "perfleet_probe"

enum {
	PROBE_FIELDS_MAX = 12,
	PROBE_STRINGS_MAX = 4,
	PROBE_STRING_SIZE = 256,
	PROBE_COMMON_SIZE = 8, /* of the fields that every tracepoint starts with */
	PROBE_PAYLOAD_MAX =
		PROBE_COMMON_SIZE + PROBE_FIELDS_MAX * 8 + PROBE_STRINGS_MAX * PROBE_STRING_SIZE,
	PROBE_CALLERS_MAX = 127,
	PROBE_NO_REGISTER = -1,
};

/* A number takes a word of the payload, whatever its size. */
struct probe_field {
	__u16 offset;
	__u8 size; /* so many low bytes count */
	__u8 is_signed, is_string, at_return;
};

enum probe_speed {
	PROBE_EVERY_NTH, /* hit */
	PROBE_EVERY_NS,  /* a sample in about so much time */
	PROBE_BY_LENGTH, /* a sample for so much time in calls */
};

/* Constant once the programs are loaded, so the kernel drops the code that is not needed. */
struct probe_settings {
	__u64 interval; /* see enum probe_speed */
	__u64 namespace_device;
	__u32 namespace_inode, agent_pid; /* the agent's pid namespace, and its pid there */
	__u32 hit_filter;                 /* enum hit_filter */
	__u32 speed;
	__u16 format_id, payload_size;
	__u8 hooks_return, walks_stacks, lists_callers;
	__u8 field_count;
	struct probe_field fields[PROBE_FIELDS_MAX];
	struct compiled_filter filter;
};

/*
 * The value is base + offset, or with in_memory what lies at base + (index << shift) + offset.
 * Registers are offsets in struct pt_regs.
 */
struct probe_location {
	__s64 offset;
	__s16 base, index;
	__u8 shift; /* without in_memory, base is shifted right by it */
	__u8 in_memory, size, is_signed;
};

/* An attachment's cookie is its site's key << 32 | its process's pid, or one of these. */
enum {
	PROBE_EVERY_PROCESS = 0,
	PROBE_OTHER_PROCESSES = -1, /* those without attachments of their own */
};

/* Where one site has each field. */
struct probe_locations {
	struct probe_location of[PROBE_FIELDS_MAX];
};

/* A sample's raw data. The payload that the format describes follows, and then the callers. */
struct probe_hit {
	__u64 period;
	__u64 function; /* that has returned, or 0 */
	__u16 payload_size;
	__u16 callers; /* with lists_callers: by frame pointers, from a function's entry */
	__u32 lists_callers;
};

/* A call that has not returned. Its payload follows. */
struct probe_call {
	__u64 start;
	__u64 tail_calls; /* of the same function that are open at the same sp */
	struct probe_hit hit;
};

/* A call whose return the kernel has hooked, for the stacks that the agent has to mend. */
struct probe_return_note {
	__u64 sp;      /* at the function's entry */
	__u64 address; /* or 0 when it has returned */
};
