/*
 * Consecutive chunks of one stream, taken apart: all that is needed to sum their samples, and to
 * put the chunks together again. Stacks, strings and modules are numbers in a dictionary.
 */
#pragma once

#include <linux/perf_event.h>

#include "collector/segment/dictionary.h"
#include "collector/store/time_map.h"

/* A chunk has the next so many of each of the block's lists. */
struct block_chunk {
	struct time_map map;
	uint32_t samples, notes;
	uint32_t envelope_size, preamble_size, head_size, others_size, foreign_size;
	uint32_t strays_size, extras_size;
};

/* Where samples come from: a counter, and what the CPU was doing. */
struct lane {
	uint64_t id;
	uint32_t event, cpu;
	uint32_t misc;
	uint32_t unused;
};

/* Whose they are. */
struct task {
	uint64_t cgroup_id;
	uint32_t pid, tid;
	uint32_t comm, cgroup; /* strings */
};

struct block_sample {
	uint64_t time; /* on the perf clock */
	uint64_t period;
	uint32_t lane, task, stack;
};

/* The type of a note that holds an event's unsampled_ns. No record's note has it. Stored. */
#define NOTE_UNSAMPLED PERF_RECORD_SAMPLE

/* A record that is no sample. A chunk has its body's, its foreign ones, and then NOTE_UNSAMPLED. */
struct note {
	uint64_t time;
	uint64_t lost; /* what a LOST or LOST_SAMPLES record counts */
	uint32_t type;
	uint32_t event;
	uint32_t gap; /* the samples between the chunk's note before and this one */
};

/* From this sample of the block on, the process has the module's offsets at this distance. */
struct binding {
	uint64_t bias;
	uint32_t sample;
	uint32_t pid, module;
};

typedef struct block {
	GArray *chunks;
	struct interner lanes, tasks;
	GArray *samples, *notes, *bindings;
	/* For each sample: the addresses of its stray frames, leaf first. */
	GByteArray *strays;
	/* For each chunk: envelope, preamble, head, other records (times zeroed), foreign ones. */
	GByteArray *records;
	/* For each sample: the fields that no column holds. */
	GByteArray *extras;
} Block;

struct block *block_new(void);
void block_free(struct block *block);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Block, block_free)

void block_reset(struct block *block);
size_t block_memory(const struct block *block);

/* Appends source, whose dictionary the block's has absorbed. */
void block_append(struct block *block, const struct block *source,
		  const struct renumbering *renumbering);

/* The fleet time from the start of its first chunk to the end of its last. */
void block_span(const struct block *block, int64_t *start_ns, int64_t *end_ns);

static inline const struct block_chunk *block_chunk_at(const struct block *block, unsigned index)
{
	return &g_array_index(block->chunks, struct block_chunk, index);
}

static inline struct block_sample *block_samples(const struct block *block)
{
	return (struct block_sample *)(void *)block->samples->data;
}

/* A stored block is two sections: columns, which queries read, and records. */
void block_write_columns(Codec *codec, GByteArray *out, const struct block *block);
void block_write_records(Codec *codec, GByteArray *out, const struct block *block);

/* What to read beside chunks and notes. The rest is left unset. */
enum block_parts {
	BLOCK_SAMPLES = 1 << 0, /* lanes, tasks and periods */
	BLOCK_TIMES = 1 << 1,
	BLOCK_STACKS = 1 << 2,
	BLOCK_RECORDS = 1 << 3, /* the second section */
	BLOCK_WHOLE = BLOCK_SAMPLES | BLOCK_TIMES | BLOCK_STACKS | BLOCK_RECORDS,
};

/* How many of each a block may refer to. */
struct block_bounds {
	uint32_t events, strings, modules, stacks;
};

struct block_bounds block_bounds_of(const struct dictionary *dictionary, uint32_t events);

/* These replace what block holds, and check every number in it. */
struct error *block_read_columns(Codec *codec, struct cursor *input, unsigned parts,
				 const struct block_bounds *bounds, struct block *block);
struct error *block_read_records(Codec *codec, struct cursor *input,
				 const struct block_bounds *bounds, struct block *block);
