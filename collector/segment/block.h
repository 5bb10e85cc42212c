/*
 * Holds consecutive chunks of one stream in decoded form: all that is needed to sum their samples,
 * and to rebuild the chunks. Stacks, strings and modules are numbers in a dictionary.
 */
#pragma once

#include <linux/perf_event.h>

#include "collector/segment/dictionary.h"
#include "collector/segment/time_map.h"
#include "shared/perf/sample.h"

/* The block's lists hold its chunks' entries one chunk after the other. These are the counts. */
struct block_chunk {
	struct time_map map;
	uint32_t samples, sidebands;
	uint32_t envelope_size, preamble_size, head_size, sidebands_size, foreign_size;
	uint32_t unmapped_size, extras_size;
};

/* The counter that took a sample, with the sample's misc flags, such as the CPU mode. */
struct block_counter {
	uint64_t id;
	uint32_t event, cpu;
	uint32_t misc;
	uint32_t unused;
};

/* The thread that a sample belongs to. */
struct task {
	uint64_t cgroup_id;
	uint32_t pid, tid;
	uint32_t comm, cgroup; /* strings */
};

struct block_sample {
	uint64_t time; /* on the perf clock */
	uint64_t period;
	uint32_t counter, task, stack;
};

/* The type of a side-band entry that holds an event's unsampled_ns. No real one has it. Stored. */
#define SIDEBAND_UNSAMPLED PERF_RECORD_SAMPLE

static inline bool sideband_is_loss(uint32_t type)
{
	return type == PERF_RECORD_LOST || type == PERF_RECORD_LOST_SAMPLES ||
	       type == PERF_RECORD_THROTTLE || type == PERF_RECORD_UNTHROTTLE ||
	       type == SIDEBAND_UNSAMPLED;
}

/*
 * A side-band record: any record but a sample. A chunk lists those of its body, then its foreign
 * records, and then SIDEBAND_UNSAMPLED.
 */
struct sideband {
	uint64_t time;
	uint64_t lost; /* what a LOST or LOST_SAMPLES record counts */
	uint32_t type;
	uint32_t event;
	uint32_t samples_before; /* since the chunk's previous side-band record */
};

/* From this sample of the block on, the process has the module loaded at this bias. */
struct module_load {
	uint64_t bias;
	uint32_t sample;
	uint32_t pid, module;
};

typedef struct block {
	GArray *chunks;
	struct interner counters, tasks;
	GArray *samples, *sidebands, *module_loads;
	/* For each sample: the addresses of its frames that no mapping holds, leaf first. */
	GByteArray *unmapped;
	/* For each chunk: envelope, preamble, head, side-band records (times zeroed), foreign. */
	GByteArray *records;
	/* For each sample: the fields that no column holds. */
	GByteArray *extras;
} Block;

struct block *block_new(void);
void block_free(struct block *block);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Block, block_free)

void block_reset(struct block *block);
size_t block_memory(const struct block *block);

/* Appends source, whose dictionary has been merged into the block's. */
void block_append(struct block *block, const struct block *source,
		  const struct renumbering *renumbering);

/* The fleet time from the start of its first chunk to the end of its last. */
void block_time_range(const struct block *block, int64_t *start_ns, int64_t *end_ns);

static inline const struct block_chunk *block_chunk_at(const struct block *block, unsigned index)
{
	return &g_array_index(block->chunks, struct block_chunk, index);
}

static inline struct block_sample *block_samples(const struct block *block)
{
	return (struct block_sample *)(void *)block->samples->data;
}

static inline const struct block_counter *block_counter_of(const struct block *block,
							   const struct block_sample *sample)
{
	return interner_at(&block->counters, struct block_counter, sample->counter);
}

/* The fields of a sample that no column holds, and that go to the block's extras. */
#define EXTRA_FIELDS                                                                               \
	(~(uint64_t)(NORMAL_SAMPLE_FIELDS | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN |           \
		     PERF_SAMPLE_CGROUP))

static inline bool sample_has_extras(const struct sample *sample)
{
	return sample->event->attr.sample_type & EXTRA_FIELDS;
}

/* This is known without the block's records. */
bool block_has_extras(const struct block *block);

void block_put_extras(GByteArray *out, const struct sample *sample);
void block_take_extras(struct cursor *input, struct sample *sample);

/* Zeroes the time in a side-band record's bytes, or restores it from the record's entry. */
void block_toggle_record_time(uint8_t *record, size_t size, uint64_t time);

/* A stored block is two sections: columns, which queries read, and records. */
void block_write_columns(Codec *codec, GByteArray *out, const struct block *block);
void block_write_records(Codec *codec, GByteArray *out, const struct block *block);

/* The parts to read besides chunks and side-band entries. The rest is left unset. */
enum block_parts {
	BLOCK_SAMPLES = 1 << 0, /* counters, tasks and periods */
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
