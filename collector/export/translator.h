/* Turns the records of many hosts' chunks, given in time order, into those of one recording. */
#pragma once

#include "collector/export/feed.h"
#include "collector/export/namesakes.h"
#include "collector/export/pids.h"
#include "collector/export/viewer.h"

struct translator_options {
	bool tag_hosts; /* commands read COMM@HOST */
	/* Unless NULL, called now and then for each user's file that a frame falls into. */
	void (*hit)(void *context, const struct module_id *module, const char *path,
		    bool has_offset_alias);
	void *context;
};

/* What the samples so far add up to. */
struct summary {
	uint64_t unwritten_bytes;
	uint64_t first_sample_ns, last_sample_ns;
	uint32_t cpus; /* the highest number, plus one */
};

typedef struct translator {
	const Survey *survey;
	struct translator_options options;
	bool all_threads;   /* the selection does not pick among a host's samples */
	bool only_measures; /* samples are counted in unwritten_bytes, and not appended */
	Pids *pids;
	Viewer *viewer;
	Namesakes *namesakes;
	struct module_id vdso; /* the one that goes by the name [vdso] */
	bool has_vdso;
	GByteArray *scratch;
	struct summary summary;
} Translator;

Translator *translator_new(const Survey *survey, const struct translator_options *options);
void translator_free(Translator *translator);

/* Each appends what becomes of the record, which may be nothing, at this fleet time. */
struct error *translate_sample(Translator *translator, Feed *feed, const struct record *record,
			       uint64_t time, GByteArray *out);
struct error *translate_sideband(Translator *translator, Feed *feed, const struct record *record,
				 uint64_t time, GByteArray *out);

/* Appends a LOST record for the samples that a full spool cost the stream, if any. */
void translate_dropped(const Translator *translator, const struct surveyed_stream *stream,
		       uint64_t time, GByteArray *out);

/* Makes sure that the reader knows a thread by its name. Sets origin's pid and tid. */
uint64_t translate_thread(Translator *translator, const Feed *feed, struct thread *thread,
			  bool exec, struct origin *origin, GByteArray *out);
