/* Parses and writes the fields of PERF_RECORD_SAMPLE. */
#pragma once

#include "shared/perf/record.h"

/* Where a sample in normal form has its first fields. */
enum {
	NORMAL_SAMPLE_ID = 8,
	NORMAL_SAMPLE_IP = 16,
	NORMAL_SAMPLE_PID = 24,
	NORMAL_SAMPLE_TID = 28,
	NORMAL_SAMPLE_TIME = 32,
};

enum {
	STACK_DEPTH_MAX = 8000
}; /* entries of a callchain in a chunk */

enum {
	BRANCH_ENTRY_SIZE = 3 * sizeof(uint64_t) /* from, to, flags */
};

/* Spans borrow from the record. Absent numbers are 0; absent pid, tid and cpu are PERF_NO_ID. */
struct sample {
	const struct event *event;
	uint16_t misc;
	uint32_t pid, tid, cpu;
	uint64_t id, ip, time, addr, stream_id;
	uint64_t period; /* the attr's, where the record has none */
	uint64_t cgroup;
	struct span read;       /* as read_format lays it out */
	struct span callchain;  /* u64 entries, leaf first, with context markers */
	struct span raw;        /* without its size */
	struct span branches;   /* from nr to the last entry */
	struct span user_regs;  /* from abi to the last register */
	struct span user_stack; /* the bytes that were filled */
	struct span details;    /* WEIGHT to PHYS_ADDR, as they stand */
	struct span page_sizes; /* DATA_PAGE_SIZE and CODE_PAGE_SIZE */
};

struct error *sample_parse(const EventTable *events, const struct record *record,
			   struct sample *sample);

/*
 * Appends the record, with the fields of sample->event, which must be in normal form. Fields
 * that the event has and the sample lacks are written empty. A record that would pass
 * RECORD_MAX_SIZE or STACK_DEPTH_MAX loses the root of its stack and gains MISC_STACK_CUT; if that
 * is not enough, nothing is appended and the answer is an ERROR_LIMIT.
 */
struct error *sample_write(GByteArray *out, const struct sample *sample);

static inline size_t sample_depth(const struct sample *sample)
{
	return sample->callchain.size / sizeof(uint64_t);
}

static inline uint64_t sample_entry(const struct sample *sample, size_t index)
{
	return load_u64(sample->callchain.data + index * sizeof(uint64_t));
}

/* The entries ahead of the marker of the user's frames, or all if there is none. */
static inline size_t sample_kernel_depth(const struct sample *sample)
{
	size_t depth = 0;
	while (depth < sample_depth(sample) && sample_entry(sample, depth) != PERF_CONTEXT_USER)
		depth++;
	return depth;
}

/* The branches without their count, each of BRANCH_ENTRY_SIZE bytes. */
static inline struct span sample_branch_entries(const struct sample *sample)
{
	if (sample->branches.size == 0)
		return sample->branches;

	size_t size = load_u64(sample->branches.data) * BRANCH_ENTRY_SIZE;
	return (struct span){ sample->branches.data + sample->branches.size - size, size };
}

static inline bool callchain_is_marker(uint64_t entry)
{
	return entry >= (uint64_t)PERF_CONTEXT_MAX;
}
