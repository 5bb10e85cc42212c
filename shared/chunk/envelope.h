/*
 * Reads and writes the envelope, which is the JSON metadata at the start of a chunk.
 * docs/internals/chunk-format.md has the layout.
 */
#pragma once

#include "shared/chunk/fingerprint.h"
#include "shared/cursor.h"
#include "shared/json.h"

enum {
	ENVELOPE_VERSION = 1,
	ENVELOPE_MAX_SIZE = 4 << 20,
	HOST_NAME_MAX_SIZE = 255,
	LABELS_MAX = 64,
	LABEL_KEY_MAX = 128,
	LABEL_VALUE_MAX = 1024,
	STREAM_ID_SIZE = 32, /* lower-case hex digits */
	BOOT_ID_MAX = 64,
	ENVELOPE_PROCESSES_MAX = 1 << 17,
};

#define SEQUENCE_MAX (INT64_C(1) << 40)

/* The host's clocks at one instant, as the root time namespace sees them. */
struct clock_anchor {
	uint64_t perf_ns; /* the clock of the records */
	uint64_t monotonic_ns;
	uint64_t boot_ns;
	int64_t wall_ns;
	uint64_t counter; /* the hardware counter, or 0 */
};

struct event_counts {
	uint64_t samples, period, lost_events, lost_samples;
	uint64_t unsampled_ns; /* CPU time of the target that no sample or lost sample stands for */
};

/* One for each event of the chunk, in the same order. */
struct envelope_event {
	char *name;
	bool internal;
	char *filter;      /* the agent's --filter, or NULL */
	bool without_idle; /* a clock whose idle ticks the agent has dropped */
	bool within_span;  /* offcpu-time whose waits all begin within their chunk's span */
	bool by_frequency;
	uint64_t speed;             /* Hz, or the period */
	struct event_counts chunk;  /* this chunk's */
	struct event_counts stream; /* running totals, this chunk's included */
};

typedef struct envelope {
	char *host;
	json_t *labels;              /* an object of strings */
	char *boot_id;               /* "" for an import */
	char *arch, *kernel_release; /* "" where unknown */
	char stream_id[STREAM_ID_SIZE + 1];
	uint64_t sequence;
	bool last;
	bool imported;
	bool dropped; /* a tombstone: a full spool dropped the records, and no frame follows */

	/* On the perf clock, both included. Every sample lies between them. */
	uint64_t start_ns, end_ns;

	/*
	 * origin is the same in every chunk of a stream, and anchor is taken at this chunk's cut.
	 * An import has origin alone, with perf_ns and wall_ns, which place it in fleet time.
	 */
	struct clock_anchor origin, anchor;

	/* How the stream is cut, so that an interrupted import can go on with the same cuts. */
	uint64_t cut_bytes, cut_ns;
	/*
	 * Of an import that release 0.1.0 began: its heads hold all the mappings of a sampled
	 * process, up to 65,536, which moves its cuts.
	 */
	bool whole_heads;

	/* Of an import, or NULL. Only the last chunk is written with its checkpoints. */
	Fingerprint *fingerprint;

	uint64_t foreign_size; /* of the foreign part, decompressed; chunk_write() sets it */

	/* Of a live stream. The target is the same in every chunk: see stream_target.h. */
	json_t *target;    /* an object, or NULL */
	GArray *processes; /* uint32_t: the pids that a command or -p follows at end_ns; or NULL */
	uint64_t until_ns; /* when counters began to stop, or 0 */
	json_t *pods;      /* an array, or NULL: see pods.h. A tombstone keeps it. */

	GArray *events; /* struct envelope_event; frees their names */
	json_t *status; /* the agent's figures about itself: an object, or NULL */
} Envelope;

/* With empty strings, labels and events. */
struct envelope *envelope_new(void);
struct envelope *envelope_copy(const struct envelope *envelope);
void envelope_free(struct envelope *envelope);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Envelope, envelope_free)

/* Appends the skippable frame. With dropped set, that is a whole tombstone. */
void envelope_write(GByteArray *out, const struct envelope *envelope);

/* Reads and checks the skippable frame at the cursor. */
struct error *envelope_read(struct cursor *input, struct envelope **envelope);

/* What the envelope accepts; each is an ERROR_INVALID or ERROR_LIMIT that says why not. */
struct error *host_name_check(const char *name);
struct error *label_check(const char *key, const char *value);
struct error *stream_id_check(const char *id);
