#include "collector/segment/rollup.h"

#include "collector/segment/radix_sort.h"
#include "shared/perf/stack_cut.h"
#include "shared/perf/wait.h"

enum {
	PREFETCH_DISTANCE = 8,
	/* A group's marks are stored together, in the column of stacks_cut. */
	STORED_IDLE = 1 << 16,
	STORED_STATE_SHIFT = 17,
};

struct group_key {
	uint32_t event, comm, cgroup, marks;
};

/* A row counts its samples in 32 bits, so a stack may need several. */
struct full_row {
	uint64_t key;
	struct stack_sum sum;
};

/* Each interner has an array of sums beside it. */
struct rollup {
	struct interner group_keys, row_keys, sideband_keys;
	GArray *groups, *rows, *sideband_sums;
	GArray *full_rows; /* struct full_row, or NULL */
	uint64_t samples;
};

static const struct field group_fields[] = {
	FIELD(struct rollup_group, event),   FIELD(struct rollup_group, comm),
	FIELD(struct rollup_group, cgroup),  FIELD(struct rollup_group, stacks_cut),
	FIELD(struct rollup_group, samples), FIELD(struct rollup_group, period),
	FIELD(struct rollup_group, rows),    { 0 },
};

static const struct field sideband_sum_fields[] = {
	FIELD(struct sideband_sum, type),
	FIELD(struct sideband_sum, event),
	FIELD(struct sideband_sum, records),
	FIELD(struct sideband_sum, lost),
	{ 0 },
};

Rollup *rollup_new(void)
{
	Rollup *rollup = g_new0(Rollup, 1);

	rollup->group_keys = interner_new(sizeof(struct group_key));
	rollup->row_keys = interner_new(sizeof(uint64_t));
	rollup->sideband_keys = interner_new(sizeof(uint64_t));
	rollup->groups = g_array_new(false, true, sizeof(struct rollup_group));
	rollup->rows = g_array_new(false, true, sizeof(struct stack_sum));
	rollup->sideband_sums = g_array_new(false, true, sizeof(struct sideband_sum));
	return rollup;
}

void rollup_free(Rollup *rollup)
{
	if (!rollup)
		return;
	interner_clear(&rollup->group_keys);
	interner_clear(&rollup->row_keys);
	interner_clear(&rollup->sideband_keys);
	g_array_unref(rollup->groups);
	g_array_unref(rollup->rows);
	g_array_unref(rollup->sideband_sums);
	g_clear_pointer(&rollup->full_rows, g_array_unref);
	g_free(rollup);
}

static uint32_t marks_of(const struct rollup_group *group)
{
	return group->stacks_cut | (group->idle ? STORED_IDLE : 0) |
	       group->wait_state << STORED_STATE_SHIFT;
}

static void set_marks(struct rollup_group *group, uint32_t marks)
{
	group->stacks_cut = marks % STORED_IDLE;
	group->idle = (marks & STORED_IDLE) != 0;
	group->wait_state = (marks >> STORED_STATE_SHIFT) % WAIT_STATE_COUNT;
}

static uint32_t find_group(Rollup *rollup, const struct group_key *key)
{
	uint32_t index = interner_add(&rollup->group_keys, key);

	if (index == rollup->groups->len) {
		struct rollup_group group = { key->event, key->comm, key->cgroup };

		set_marks(&group, key->marks);
		g_array_append_val(rollup->groups, group);
	}
	return index;
}

uint32_t rollup_find_group(Rollup *rollup, const struct rollup_group *like)
{
	return find_group(rollup, &(struct group_key){ like->event, like->comm, like->cgroup,
						       marks_of(like) });
}

struct rollup_group rollup_group_of_sample(const struct block *block,
					   const struct block_sample *sample)
{
	const struct block_counter *counter = block_counter_of(block, sample);
	const struct task *task = interner_at(&block->tasks, struct task, sample->task);

	return (struct rollup_group){ counter->event, task->comm, task->cgroup,
				      misc_cut_code(counter->misc),
				      .wait_state = misc_wait_state(counter->misc) };
}

static uint64_t row_key(uint32_t group, uint32_t stack)
{
	return (uint64_t)group << 32 | stack;
}

static void set_row_aside(Rollup *rollup, uint64_t key, struct stack_sum *row)
{
	rollup->full_rows = rollup->full_rows ?: g_array_new(false, false, sizeof(struct full_row));
	g_array_append_vals(rollup->full_rows, (&(struct full_row){ key, *row }), 1);
	g_array_index(rollup->groups, struct rollup_group, key >> 32).rows++;
	*row = (struct stack_sum){ row->stack };
}

static inline void add_row(Rollup *rollup, uint32_t number, struct stack_sum sum)
{
	struct rollup_group *group = &g_array_index(rollup->groups, struct rollup_group, number);
	uint64_t key = row_key(number, sum.stack);
	uint32_t index = interner_add(&rollup->row_keys, &key);

	if (index == rollup->rows->len) {
		g_array_append_val(rollup->rows, sum);
		group->rows++;
	} else {
		struct stack_sum *row = &g_array_index(rollup->rows, struct stack_sum, index);

		if (G_UNLIKELY(sum.samples > UINT32_MAX - row->samples))
			set_row_aside(rollup, key, row);
		row->samples += sum.samples;
		row->period += sum.period;
	}
	group->samples += sum.samples;
	group->period += sum.period;
	rollup->samples += sum.samples;
}

static void prefetch_row(const Rollup *rollup, uint32_t likely_group, uint32_t stack)
{
	uint64_t key = row_key(likely_group, stack);

	interner_prefetch(&rollup->row_keys, &key, sizeof(key));
}

void rollup_add_rows(Rollup *rollup, uint32_t group, const struct stack_sum *rows, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (i + PREFETCH_DISTANCE < count)
			prefetch_row(rollup, group, rows[i + PREFETCH_DISTANCE].stack);
		add_row(rollup, group, rows[i]);
	}
}

void rollup_add_sidebands(Rollup *rollup, struct sideband_sum sidebands)
{
	uint64_t key = (uint64_t)sidebands.type << 32 | sidebands.event;
	uint32_t index = interner_add(&rollup->sideband_keys, &key);

	if (index == rollup->sideband_sums->len) {
		g_array_append_val(rollup->sideband_sums, sidebands);
	} else {
		g_array_index(rollup->sideband_sums, struct sideband_sum, index).records +=
			sidebands.records;
		g_array_index(rollup->sideband_sums, struct sideband_sum, index).lost +=
			sidebands.lost;
	}
}

/* The group of a task's last sample. */
struct recent_group {
	uint32_t event, misc, group;
	bool is_set;
};

static uint32_t group_of_sample(Rollup *rollup, const struct block *block,
				const struct block_sample *sample, struct recent_group *of_tasks)
{
	const struct block_counter *counter = block_counter_of(block, sample);
	struct recent_group *recent = &of_tasks[sample->task];
	uint32_t misc = counter->misc & ~PERF_RECORD_MISC_CPUMODE_MASK;

	if (!recent->is_set || recent->event != counter->event || recent->misc != misc) {
		struct rollup_group like = rollup_group_of_sample(block, sample);

		*recent = (struct recent_group){ counter->event, misc,
						 rollup_find_group(rollup, &like), true };
	}
	return recent->group;
}

void rollup_add(Rollup *rollup, const struct block *block)
{
	const struct block_sample *samples = block_samples(block);
	g_autofree struct recent_group *of_tasks =
		g_new0(struct recent_group, interner_count(&block->tasks));

	for (uint32_t i = 0; i < block->samples->len; i++) {
		uint32_t group = group_of_sample(rollup, block, &samples[i], of_tasks);

		if (i + PREFETCH_DISTANCE < block->samples->len)
			prefetch_row(rollup, group, samples[i + PREFETCH_DISTANCE].stack);
		add_row(rollup, group,
			(struct stack_sum){ samples[i].stack, 1, samples[i].period });
	}
	for (uint32_t i = 0; i < block->sidebands->len; i++) {
		const struct sideband *sideband =
			&g_array_index(block->sidebands, struct sideband, i);
		rollup_add_sidebands(rollup, (struct sideband_sum){ sideband->type, sideband->event,
								    1, sideband->lost });
	}
}

void rollup_merge_mapped(Rollup *rollup, const Rollup *other, struct cgroup_map map)
{
	g_autofree uint32_t *groups = g_new(uint32_t, other->groups->len);

	for (uint32_t i = 0; i < other->groups->len; i++) {
		struct group_key key = *interner_at(&other->group_keys, struct group_key, i);

		key.cgroup = cgroup_map_apply(map, key.cgroup);
		groups[i] = find_group(rollup, &key);
	}
	for (uint32_t i = 0; other->full_rows && i < other->full_rows->len; i++) {
		const struct full_row *row = &g_array_index(other->full_rows, struct full_row, i);

		add_row(rollup, groups[row->key >> 32], row->sum);
	}
	for (uint32_t i = 0; i < other->rows->len; i++) {
		uint32_t group = groups[*interner_at(&other->row_keys, uint64_t, i) >> 32];
		const struct stack_sum *row = &g_array_index(other->rows, struct stack_sum, i);

		if (i + PREFETCH_DISTANCE < other->rows->len)
			prefetch_row(rollup, group, row[PREFETCH_DISTANCE].stack);
		add_row(rollup, group, *row);
	}
	for (uint32_t i = 0; i < other->sideband_sums->len; i++)
		rollup_add_sidebands(rollup,
				     g_array_index(other->sideband_sums, struct sideband_sum, i));
}

void rollup_merge(Rollup *rollup, const Rollup *other)
{
	rollup_merge_mapped(rollup, other, (struct cgroup_map){ 0 });
}

const GArray *rollup_groups(const Rollup *rollup)
{
	return rollup->groups;
}

const GArray *rollup_sideband_sums(const Rollup *rollup)
{
	return rollup->sideband_sums;
}

size_t rollup_memory(const Rollup *rollup)
{
	return interner_memory(&rollup->row_keys) + interner_memory(&rollup->group_keys) +
	       rollup->rows->len * sizeof(struct stack_sum) +
	       rollup->groups->len * sizeof(struct rollup_group);
}

uint64_t rollup_samples(const Rollup *rollup)
{
	return rollup->samples;
}

uint32_t rollup_row_count(const Rollup *rollup)
{
	return rollup->rows->len;
}

/* A row's period is stored as its difference from samples * mean, which is 0 for a timer. */
static uint64_t mean_period(const struct rollup_group *group)
{
	return group->samples ? group->period / group->samples : 0;
}

static void write_rows(Rollup *rollup, Codec *codec, GByteArray *out)
{
	uint32_t listed = rollup->rows->len;
	uint32_t count = listed + (rollup->full_rows ? rollup->full_rows->len : 0);
	g_autofree struct sort_entry *order = g_new(struct sort_entry, count);
	uint64_t *values = codec_values(codec, count);

	for (uint32_t i = 0; i < listed; i++)
		order[i] = (struct sort_entry){ *interner_at(&rollup->row_keys, uint64_t, i), i };
	for (uint32_t i = listed; i < count; i++) {
		struct full_row *row =
			&g_array_index(rollup->full_rows, struct full_row, i - listed);

		order[i] = (struct sort_entry){ row->key, i };
		g_array_append_val(rollup->rows, row->sum);
	}
	radix_sort(order, count);

	const struct stack_sum *rows = (const struct stack_sum *)(void *)rollup->rows->data;

	for (uint32_t i = 0; i < count; i++) {
		bool same_group = i && order[i].key >> 32 == order[i - 1].key >> 32;
		values[i] = (uint32_t)order[i].key - (same_group ? (uint32_t)order[i - 1].key : 0);
	}
	column_put(codec, out, count);
	for (uint32_t i = 0; i < count; i++)
		values[i] = rows[order[i].item].samples;
	column_put(codec, out, count);
	for (uint32_t i = 0; i < count; i++) {
		const struct stack_sum *row = &rows[order[i].item];
		values[i] = zigzag(row->period -
				   row->samples * mean_period(&g_array_index(rollup->groups,
									     struct rollup_group,
									     order[i].key >> 32)));
	}
	column_put(codec, out, count);
	g_array_set_size(rollup->rows, listed);
}

void rollup_write(Rollup *rollup, Codec *codec, GByteArray *totals, GByteArray *rows)
{
	g_autoptr(GArray) groups = g_array_copy(rollup->groups);

	for (uint32_t i = 0; i < groups->len; i++)
		g_array_index(groups, struct rollup_group, i).stacks_cut =
			interner_at(&rollup->group_keys, struct group_key, i)->marks;
	table_put(codec, totals, groups, group_fields);
	table_put(codec, totals, rollup->sideband_sums, sideband_sum_fields);
	if (rows)
		write_rows(rollup, codec, rows);
}

struct error *rollup_read_totals(Codec *codec, struct cursor *input,
				 const struct block_bounds *bounds, GArray *groups,
				 GArray *sideband_sums)
{
	TRY(table_take(codec, input, groups, group_fields));
	TRY(table_take(codec, input, sideband_sums, sideband_sum_fields));
	for (uint32_t i = 0; i < groups->len; i++) {
		struct rollup_group *group = &g_array_index(groups, struct rollup_group, i);

		set_marks(group, group->stacks_cut);
		if (group->event >= bounds->events || group->comm >= bounds->strings ||
		    group->cgroup >= bounds->strings)
			return segment_malformed("a rollup's group");
	}
	for (uint32_t i = 0; i < sideband_sums->len; i++) {
		if (g_array_index(sideband_sums, struct sideband_sum, i).event >= bounds->events)
			return segment_malformed("a rollup's event");
	}
	return NULL;
}

static struct error *read_row_stacks(const uint64_t *values, uint32_t stack_count,
				     const GArray *groups, struct stack_sum *rows)
{
	for (uint32_t g = 0, i = 0; g < groups->len; g++) {
		uint32_t stack = 0;

		for (uint32_t past = i + g_array_index(groups, struct rollup_group, g).rows;
		     i < past; i++) {
			if (G_UNLIKELY(values[i] >= stack_count - stack))
				return segment_malformed("a rollup's stack");
			rows[i].stack = stack += values[i];
		}
	}
	return NULL;
}

struct error *rollup_read_rows(Codec *codec, struct cursor *input,
			       const struct block_bounds *bounds, const GArray *groups,
			       GArray *rows)
{
	uint64_t *values = NULL;
	size_t count = 0;

	for (uint32_t g = 0; g < groups->len; g++)
		count += g_array_index(groups, struct rollup_group, g).rows;
	TRY(column_take(codec, input, count, &values));

	struct stack_sum *sums = (struct stack_sum *)(void *)g_array_set_size(rows, count)->data;
	TRY(read_row_stacks(values, bounds->stacks, groups, sums));
	TRY(column_take(codec, input, count, &values));
	for (size_t i = 0; i < count; i++)
		sums[i].samples = values[i];
	TRY(column_take(codec, input, count, &values));
	for (uint32_t g = 0, i = 0; g < groups->len; g++) {
		const struct rollup_group *group = &g_array_index(groups, struct rollup_group, g);
		uint64_t mean = mean_period(group);

		for (uint32_t past = i + group->rows; i < past; i++)
			sums[i].period = sums[i].samples * mean + unzigzag(values[i]);
	}
	return NULL;
}
