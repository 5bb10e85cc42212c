/* Decides of each stored sample whether the selection takes it, and into which group. */
#pragma once

#include "collector/query/groups.h"
#include "collector/segment/block.h"

/* Verdicts that are no group: another event or time, and what match or focus leaves out. */
#define VERDICT_OUTSIDE UINT32_MAX
#define VERDICT_UNMATCHED (UINT32_MAX - 1)

static inline bool verdict_takes(uint32_t verdict)
{
	return verdict < VERDICT_UNMATCHED;
}

struct sieve {
	const struct selection *selection;
	Groups *groups;
	int event; /* the plan's, or ALL_EVENTS */
	bool uses[SAMPLE_KEY_COUNT];
};

struct sieve sieve_make(const struct selection *selection, Groups *groups, int event);

/* Whether it asks for what only samples have, and rollups lack. */
bool sieve_needs_samples(const struct sieve *sieve);
bool sieve_needs_strings(const struct sieve *sieve);

static inline bool sieve_takes_event(const struct sieve *sieve, const struct plan_stream *stream,
				     uint32_t event)
{
	return sieve->event == ALL_EVENTS || stream->events[event] == (uint32_t)sieve->event;
}

/* What is being sifted. The dictionary may be NULL unless sieve_needs_strings(). */
struct sifted {
	const struct plan_stream *stream;
	const struct dictionary *dictionary;
	const bool *focused; /* for each stack, or NULL */
};

/* The group of a task's samples on cpu, or VERDICT_UNMATCHED. */
struct error *sieve_task(const struct sieve *sieve, const struct sifted *source,
			 const struct task *task, uint32_t cpu, uint32_t *verdict);

/* One verdict for each sample. The block needs its times unless the selection covers it. */
struct error *sieve_block(const struct sieve *sieve, const struct sifted *source,
			  const struct block *block, uint32_t *verdicts);
