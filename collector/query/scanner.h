/* One worker's reading of runs: the rollup where that will do, else the blocks that matter. */
#pragma once

#include "collector/query/folder.h"
#include "collector/query/sieve.h"
#include "collector/query/source.h"

/* Takes samples one by one, with their times and stacks. Called from several threads at once. */
struct block_consumer {
	struct error *(*take)(void *context, const struct run_source *source,
			      const struct block *block, const uint32_t *verdicts);
	void *context;
};

struct scanner_options {
	const struct query_plan *plan;
	const struct sieve *sieve;
	const struct steps *steps;            /* or NULL */
	const struct tree_consumer *consumer; /* or NULL */
	const struct block_consumer *blocks;  /* or NULL */
	/* Unless 0, a sample's period counts as its square in this unit, rounded up. */
	double square_unit;
	size_t fold_bytes;
};

typedef struct scanner Scanner;

Scanner *scanner_new(const struct scanner_options *options);
void scanner_free(Scanner *scanner);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scanner, scanner_free)

struct segment_reader *scanner_reader(Scanner *scanner);
const struct tally *scanner_tally(const Scanner *scanner);

/* Whether a rollup of this span has all that the query asks about, but maybe for stacks. */
bool scanner_can_use_rollup(const Scanner *scanner, int64_t start_ns, int64_t end_ns);

/* The source stays open from one to the other. */
void scanner_enter(Scanner *scanner, const struct run_source *source);
struct error *scanner_leave(Scanner *scanner);

/* A run of the source, which is its index-th chunk if it lies in a pack. */
struct error *scanner_read(Scanner *scanner, const struct plan_run *run, size_t index);
