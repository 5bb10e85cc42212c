/*
 * Sums samples by event, command, cgroup and stack. A query that covers all of a run's time reads
 * this rollup instead of the run's samples.
 */
#pragma once

#include "collector/segment/block.h"

/* The samples of one event, command and cgroup. */
struct rollup_group {
	uint32_t event;
	uint32_t comm, cgroup; /* strings */
	uint32_t stacks_cut;   /* see misc_cut_code() */
	uint64_t samples, period;
	uint32_t rows;       /* how many of the rows belong to this group */
	uint32_t idle;       /* 1 for samples of idle CPUs. Only rollup files and pieces tell. */
	uint32_t wait_state; /* enum wait_state */
};

struct stack_sum {
	uint32_t stack;
	uint32_t samples;
	uint64_t period;
};

/* The side-band records of one type and event. */
struct sideband_sum {
	uint32_t type, event;
	uint64_t records, lost;
};

typedef struct rollup Rollup;

Rollup *rollup_new(void);
void rollup_free(Rollup *rollup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rollup, rollup_free)

/* The group of one sample, without sums and without idle. */
struct rollup_group rollup_group_of_sample(const struct block *block,
					   const struct block_sample *sample);

void rollup_add(Rollup *rollup, const struct block *block);

/* The number of the group with the event, command, cgroup, stacks_cut, idle and state of like. */
uint32_t rollup_find_group(Rollup *rollup, const struct rollup_group *like);
void rollup_add_rows(Rollup *rollup, uint32_t group, const struct stack_sum *rows, size_t count);
void rollup_add_sidebands(Rollup *rollup, struct sideband_sum sidebands);

/* Adds other to a fleet rollup. Their streams must number their events alike. */
void rollup_merge(Rollup *rollup, const Rollup *other);

/* What becomes of cgroups in a merge. Zeroed, it keeps them. */
struct cgroup_map {
	bool drops;
	const GArray *strings; /* uint32_t, by the cgroup's own string */
};

static inline uint32_t cgroup_map_apply(struct cgroup_map map, uint32_t cgroup)
{
	if (map.strings)
		return g_array_index(map.strings, uint32_t, cgroup);
	return map.drops ? NO_STRING : cgroup;
}

void rollup_merge_mapped(Rollup *rollup, const Rollup *other, struct cgroup_map map);

const GArray *rollup_groups(const Rollup *rollup);
const GArray *rollup_sideband_sums(const Rollup *rollup);
size_t rollup_memory(const Rollup *rollup);
uint64_t rollup_samples(const Rollup *rollup);
uint32_t rollup_row_count(const Rollup *rollup);

/* Appends the groups and the side-band sums to totals, and unless it is NULL the sums by stack to
 * rows. */
void rollup_write(Rollup *rollup, Codec *codec, GByteArray *totals, GByteArray *rows);

struct error *rollup_read_totals(Codec *codec, struct cursor *input,
				 const struct block_bounds *bounds, GArray *groups,
				 GArray *sideband_sums);

/* The rows (struct stack_sum) of all groups, one group after the other. */
struct error *rollup_read_rows(Codec *codec, struct cursor *input,
			       const struct block_bounds *bounds, const GArray *groups,
			       GArray *rows);
