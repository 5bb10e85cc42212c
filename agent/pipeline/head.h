/*
 * Builds each chunk's head: the COMM, MMAP2 and CGROUP records from before the chunk that its
 * samples need. For that it applies the stream's records to the process model. "The reader" is
 * whoever later reads the chunk alone.
 */
#pragma once

#include "agent/pipeline/body.h"
#include "agent/pipeline/pipeline.h"
#include "agent/pipeline/stage.h"

struct head_options {
	uint64_t id; /* for the trailers */
	/* The totals at the end of `perf record --off-cpu` name threads that are long gone. */
	bool keep_exited;
	bool whole; /* see whole_heads in envelope.h */
	Body *body; /* is told which of its mappings are sampled */
	struct pipeline_hooks hooks;
};

struct head_effect {
	bool fits;
	uint64_t mmap_version; /* of the mapping that the record made in a user's process, or 0 */
	bool only_maps;        /* the record did not also create a thread */
};

typedef struct head Head;

Head *head_new(const struct head_options *options);
void head_free(Head *head);

Machine *head_machine(Head *head);

/*
 * Each takes the body's next record. False (as the result, or in out->fits) means that nothing was
 * done, because no head could give the reader the state that the record needs. The caller then
 * cuts, and the record fits into the new chunk.
 */
bool head_follow_sample(Head *head, const struct sample *sample);
struct error *head_follow_record(Head *head, const struct record *record, struct head_effect *out);

/*
 * Applies a synthesized record to the model. If it changes something that the open chunk has used,
 * this sets *for_body instead, and the record must go into the body.
 */
struct error *head_apply_synthesized(Head *head, const struct record *record, bool *for_body);

struct head_sizes {
	size_t written; /* so far */
	size_t held;    /* with the snapshots that it may yet need */
};
struct head_sizes head_sizes(const Head *head);

/* The chunk's whole head, valid until head_reset() starts the next chunk. */
struct span head_finish(Head *head);
void head_reset(Head *head, uint64_t time);
