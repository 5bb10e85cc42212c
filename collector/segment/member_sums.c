#include "collector/segment/member_sums.h"

HourTable hour_table_new(void)
{
	return (HourTable){ interner_new(sizeof(struct hour_key)),
			    g_array_new(false, false, sizeof(struct hour_sum)) };
}

void hour_table_clear(HourTable *table)
{
	interner_clear(&table->keys);
	g_array_unref(table->sums);
}

size_t hour_table_memory(const HourTable *table)
{
	return interner_memory(&table->keys) + table->sums->len * sizeof(struct hour_sum);
}

void hour_table_add(HourTable *table, const struct hour_sum *sum)
{
	uint32_t index = interner_add(&table->keys, &sum->key);

	if (index == table->sums->len) {
		g_array_append_vals(table->sums, sum, 1);
	} else {
		g_array_index(table->sums, struct hour_sum, index).count += sum->count;
		g_array_index(table->sums, struct hour_sum, index).amount += sum->amount;
	}
}

MemberSums *member_sums_new(void)
{
	MemberSums *sums = g_new(MemberSums, 1);

	sums->cell = rollup_new();
	sums->hours = hour_table_new();
	for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++)
		sums->spans[hour] = EMPTY_SERIES_SPAN;
	return sums;
}

void member_sums_free(MemberSums *sums)
{
	if (!sums)
		return;
	rollup_free(sums->cell);
	hour_table_clear(&sums->hours);
	g_free(sums);
}

void member_sums_add_hour(MemberSums *sums, unsigned hour, const Rollup *rollup)
{
	const GArray *groups = rollup_groups(rollup);
	const GArray *sidebands = rollup_sideband_sums(rollup);

	rollup_merge(sums->cell, rollup);
	for (unsigned i = 0; i < groups->len; i++) {
		const struct rollup_group *group = &g_array_index(groups, struct rollup_group, i);
		struct hour_key key = { 0,           hour,          group->event,
					group->comm, group->cgroup, group->stacks_cut,
					group->idle };

		hour_table_add(&sums->hours,
			       &(struct hour_sum){ key, group->samples, group->period });
	}
	for (unsigned i = 0; i < sidebands->len; i++) {
		const struct sideband_sum *sum = &g_array_index(sidebands, struct sideband_sum, i);
		struct hour_key key = { 0, hour, sum->event, .sideband = sum->type + 1 };

		hour_table_add(&sums->hours, &(struct hour_sum){ key, sum->records, sum->lost });
	}
}
