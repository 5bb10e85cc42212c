/* Counts the samples whose stacks are cut, by cause and command, for the warnings about them. */
#pragma once

#include "collector/query/stack_advice.h"
#include "collector/segment/dictionary.h"

typedef struct cut_counts CutCounts;

CutCounts *cut_counts_new(void);
void cut_counts_free(CutCounts *counts);

/* comm is a string of the dictionary that the next flush gets. code is misc_cut_code()'s. */
void cut_counts_add(CutCounts *counts, uint32_t comm, uint32_t code, uint64_t samples);
void cut_counts_flush(CutCounts *counts, const struct dictionary *dictionary);

/* These see only what has been flushed. */
void cut_counts_merge(CutCounts *counts, const CutCounts *other);
size_t cut_counts_memory(const CutCounts *counts);

/* The commands' names stay valid for as long as counts. */
void cut_counts_summarize(const CutCounts *counts, struct cut_summary summaries[CUT_CAUSE_COUNT]);
