/*
 * Defines the functions and load events that perf maps and jitdumps describe, and a tree of their
 * address ranges.
 */
#pragma once

#include "shared/bytes.h"

enum {
	CODE_NAME_MAX = 1024, /* a longer name is cut */
	CODE_SIZE_MAX = 1 << 30,
};

struct code_range {
	uint64_t start, end;
};

/* A function. Its name stays in the file until it is sampled. */
struct code {
	struct code_range range;
	uint64_t name_position;
	uint32_t name_size; /* 0 if it has none */
	uint32_t name_hash;
};

/* New code, which replaces whatever lay in its range. */
struct code_event {
	struct code code; /* its range is empty if the record tells of no code */
	bool moved;       /* from old_start, with the name that it had there */
	uint64_t old_start;
	uint64_t stamp; /* a jitdump's */
};

/* Empty where no function can lie. */
struct code_range code_range_of(uint64_t start, uint64_t size);

static inline struct code_range code_range_clip(struct code_range a, struct code_range b)
{
	return (struct code_range){ MAX(a.start, b.start), MIN(a.end, b.end) };
}

static inline bool code_range_is_empty(struct code_range range)
{
	return range.start >= range.end;
}

/* name lies in input, and the position counts from there. */
void code_set_name(struct code *code, struct span input, struct span name);
uint32_t code_hash_name(struct span name);

/* Whether they have the same range and name. */
bool code_equal(const struct code *a, const struct code *b);

/* Ranges that lie apart: the keys are structs that start with a code_range. */
GTree *code_tree_new(GDestroyNotify free_key);

/* The first key that overlaps range, or NULL. */
void *code_tree_first(GTree *tree, struct code_range range);

/* The key that holds address, or NULL. Sets *extent to its range, or else to the gap's. */
void *code_tree_at(GTree *tree, uint64_t address, struct code_range *extent);
