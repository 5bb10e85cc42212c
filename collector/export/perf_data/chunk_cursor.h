/*
 * Reads one chunk's records in time order during a merge, and tracks the processes and mappings
 * that they describe.
 */
#pragma once

#include "collector/export/perf_data/prescan.h"
#include "shared/perf/sample.h"

enum {
	RECENT_THREADS = 64,
	ANNOUNCED_RANGES = 4,
};

/* A thread that the reader knows as the chunk has it. Valid while the reader has this epoch. */
struct recent_thread {
	uint64_t epoch;
	uint32_t pid, tid;               /* as its samples have them */
	uint32_t merged_pid, merged_tid; /* in the download */
	uint64_t generation;             /* see reader_state_name_thread() */
	const struct process *process;
	uint64_t salt; /* stands for its mappings and its generation, in the translator's cache */
	/* Ranges whose mappings the reader already has, the latest first. */
	struct {
		uint64_t start, size;
	} announced[ANNOUNCED_RANGES];
};

struct record_ref {
	uint64_t time; /* on the perf clock */
	size_t offset; /* in the body */
};

typedef struct chunk_cursor {
	const struct prescan_stream *stream;
	uint32_t number; /* the prescan's */
	Chunk *chunk;
	struct time_map map;
	GPtrArray *bindings; /* by the index of the chunk's event */
	Machine *machine;
	GArray *order; /* struct record_ref */
	unsigned next;

	/* Caches, which chunk_cursor_apply() clears. */
	struct recent_thread recent[RECENT_THREADS];
	struct kernel_move kernel_move;
	struct {
		uint64_t id, merged_id;
	} cgroup;
} ChunkCursor;

/* Opens one of the prescan's chunks. */
struct error *chunk_cursor_open(Prescan *prescan, uint32_t chunk, ChunkCursor **opened);
void chunk_cursor_free(ChunkCursor *cursor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ChunkCursor, chunk_cursor_free)

/* The time of a record in normal form. */
static inline uint64_t normal_record_time(const struct record *record)
{
	size_t offset = record->type == PERF_RECORD_SAMPLE
				? NORMAL_SAMPLE_TIME
				: record->bytes.size - NORMAL_TRAILER_SIZE + sizeof(uint64_t);

	return load_u64(record->bytes.data + offset);
}

/* The record that starts here, among records whose framing is known to be right. */
static inline struct record normal_record_at(const uint8_t *at)
{
	struct perf_event_header header;

	memcpy(&header, at, sizeof(header));
	return (struct record){ header.type, header.misc, { at, header.size } };
}

static inline bool chunk_cursor_is_done(const ChunkCursor *cursor)
{
	return cursor->next == cursor->order->len;
}

/* The fleet time of the next record. */
static inline int64_t chunk_cursor_time(const ChunkCursor *cursor)
{
	return time_map_apply(&cursor->map,
			      g_array_index(cursor->order, struct record_ref, cursor->next).time);
}

struct record chunk_cursor_take(ChunkCursor *cursor);

/* Drops the records from this fleet time on. */
void chunk_cursor_end_at(ChunkCursor *cursor, int64_t time);

/* Applies a side-band record to the cursor's machine. */
struct error *chunk_cursor_apply(ChunkCursor *cursor, const struct record *record);

size_t chunk_cursor_memory(const ChunkCursor *cursor);

/* A LOST or LOST_SAMPLES record. sample_id.id is the counter that lost. */
struct counter_loss {
	const struct event *event;
	struct sample_id sample_id;
	uint64_t count;
};

struct error *counter_loss_read(const struct chunk *chunk, const struct record *record,
				struct counter_loss *loss);

/* Reads the sample_id trailer of a side-band record. */
struct error *trailer_read(const struct chunk *chunk, const struct record *record,
			   const struct event **event, struct sample_id *sample_id);
