/*
 * call_tree [SECONDS [DEPTH]]
 *
 * Walks a tree of calls again and again, as a compiler walks a program, for SECONDS (1) of CPU
 * time. Its stacks are about DEPTH (80) frames deep, and a hundred thousand of them differ.
 */
#include "workload.h"

/* NOLINTBEGIN(misc-no-recursion): the depth is the point. */
typedef void visitor(uint64_t node, int levels);

static uint64_t fork_odds; /* in 1024, that a node has a second child */

INLINE uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
	return value ^ value >> 32;
}

INLINE void visit(visitor *const *visitors, uint64_t node, int levels)
{
	if (levels == 0) {
		for (int i = 0; i < 2000; i++) {
			node = mix(node);
			__asm__ volatile("" : "+r"(node));
		}
		return;
	}
	visitors[node >> 61](mix(node + 1), levels - 1);
	if (node % 1024 < fork_odds)
		visitors[node >> 58 & 7](mix(node + 2), levels - 1);
}

static visitor *all[8];

#define VISITOR(name)                                                                              \
	NAMED void name(uint64_t node, int levels)                                                 \
	{                                                                                          \
		visit(all, node, levels);                                                          \
	}

VISITOR(visit_module)
VISITOR(visit_class)
VISITOR(visit_function)
VISITOR(visit_block)
VISITOR(visit_loop)
VISITOR(visit_branch)
VISITOR(visit_call)
VISITOR(visit_operator)
/* NOLINTEND(misc-no-recursion) */

static visitor *all[8] = { visit_module, visit_class,  visit_function, visit_block,
			   visit_loop,   visit_branch, visit_call,     visit_operator };

int main(int argc, char **argv)
{
	double seconds = argument(argc, argv, 1, 1);
	int depth = (int)argument(argc, argv, 2, 80);

	/* Each of 100 trees then has about a thousand leaves. */
	fork_odds = 7400 / (depth > 8 ? depth : 8);
	for (uint64_t turn = 0; clock_seconds(CLOCK_THREAD_CPUTIME_ID) < seconds; turn++)
		visit_module(mix(mix(turn) % 100 + 1), depth);
	return 0;
}
