/*
 * Gathers one worker's sums by stack, and folds them, group by group, into trees of named frames.
 * So a stack is walked once however many hosts and samples have it.
 */
#pragma once

#include "collector/query/places.h"
#include "collector/query/tally.h"
#include "collector/segment/rollup.h"

/* A node of a tree that is listed parents first, each followed by all below it. */
struct visit {
	uint32_t place;
	uint32_t depth;  /* 0 for a root */
	struct sum self; /* of the samples whose leaf it is */
};

/* Takes a part of a group's samples. Called from several threads at once. */
struct tree_consumer {
	struct error *(*take)(void *context, uint32_t group, const struct visit *visits,
			      size_t count);
	void *context;
	/* Unless NULL, spares folding the groups that take() would pass over. */
	bool (*wants)(void *context, uint32_t group);
};

typedef struct folder Folder;

/* It folds by itself whenever it holds about max_bytes of sums. */
Folder *folder_new(const struct tree_consumer *consumer, Budget *budget, size_t max_bytes);
void folder_free(Folder *folder);

/* Whose stacks come next. Call folder_finish() before that changes. */
void folder_start(Folder *folder, const struct dictionary *dictionary, FrameNames *names);

/* Room for count sums of the group, to be filled at once. */
struct stack_sum *folder_add(Folder *folder, uint32_t group, size_t count);

struct error *folder_fold_if_full(Folder *folder);
struct error *folder_finish(Folder *folder);
