/* Turns the records of many hosts' chunks, given in time order, into those of one recording. */
#pragma once

#include "collector/export/perf_data/chunk_cursor.h"
#include "collector/export/perf_data/dso_collisions.h"
#include "collector/export/perf_data/open_waits.h"
#include "collector/export/perf_data/pid_map.h"
#include "collector/export/perf_data/reader_state.h"

enum {
	ANNOUNCED_BITS = 13
};

struct translator_options {
	bool tag_hosts; /* commands read COMM@HOST */
	/*
	 * Optional. Called at least once for each user-space file that a frame falls into. A wide
	 * download calls it from several threads at once.
	 */
	void (*on_file)(void *context, const struct module_id *module, const char *path,
			bool has_offset_alias);
	void *context;
};

/* Totals of the samples so far, for the header's features. */
struct sample_summary {
	uint64_t unwritten_bytes;
	uint64_t first_sample_ns, last_sample_ns;
	uint32_t cpus; /* the highest number, plus one */
};

typedef struct translator {
	const Prescan *prescan;
	struct translator_options options;
	bool all_threads;   /* the selection does not pick among a host's samples */
	bool only_measures; /* samples are counted in unwritten_bytes, and not appended */
	PidMap *pids;       /* NULL in a wide download, which renumbers later: see wide_pids.h */
	ReaderState *reader;
	DsoCollisions *collisions; /* in a wide download, the prescan's */
	struct module_id vdso;     /* the one that goes by the name [vdso] */
	bool has_vdso;
	GHashTable *open_waits;
	GByteArray *scratch;
	struct sample_summary summary;
	/* A cache of pages and addresses whose mappings the reader has: see page_tag(). */
	uint64_t announced[1 << ANNOUNCED_BITS];
} Translator;

Translator *translator_new(const Prescan *prescan, const struct translator_options *options);
void translator_free(Translator *translator);

/* Each appends what becomes of the record, which may be nothing, at this fleet time. */
struct error *translate_sample(Translator *translator, ChunkCursor *cursor,
			       const struct record *record, uint64_t time, GByteArray *out);
struct error *translate_sideband(Translator *translator, ChunkCursor *cursor,
				 const struct record *record, uint64_t time, GByteArray *out);

/* Appends a LOST record for the samples that a full spool cost the stream, if any. */
void translate_dropped(const Prescan *prescan, const struct prescan_stream *stream, uint64_t time,
		       GByteArray *out);
