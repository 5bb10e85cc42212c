/* Follows a stream's records, and gathers for each chunk the state that its samples start from. */
#pragma once

#include "agent/pipeline/body.h"
#include "agent/pipeline/item.h"
#include "agent/pipeline/pipeline.h"

struct head_options {
	uint64_t id; /* for the trailers */
	/* The totals at the end of `perf record --off-cpu` name threads that are long gone. */
	bool keep_exited;
	bool whole; /* see whole_heads in envelope.h */
	Body *body; /* is told which of its mappings are sampled */
	struct pipeline_hooks hooks;
};

struct followed {
	bool fits;
	uint64_t birth; /* of the mapping that the record made in a user's process, or 0 */
	bool only_maps; /* it made no thread too */
};

typedef struct head Head;

Head *head_new(const struct head_options *options);
void head_free(Head *head);

Machine *head_machine(Head *head);

/*
 * Each takes the body's next record. False (in fits) means that nothing was done, because no
 * head can make this chunk's reader understand it; in a new chunk, it fits.
 */
bool head_follow_sample(Head *head, const struct sample *sample);
struct error *head_follow_record(Head *head, const struct record *record, struct followed *out);

/* Takes on a description, unless it changes what the chunk has told: then the body needs it. */
struct error *head_describe(Head *head, const struct record *record, bool *for_body);

/* The head so far, and what is held in case it is needed. */
size_t head_size(const Head *head);
size_t head_held_size(const Head *head);

/* The chunk's whole head, valid until head_reset() starts the next chunk. */
struct span head_finish(Head *head);
void head_reset(Head *head, uint64_t time);
