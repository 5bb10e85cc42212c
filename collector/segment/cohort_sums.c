#include "collector/segment/cohort_sums.h"

enum {
	/* With more groups than so many times a member's and the slack, hosts share few cgroups. */
	SHARED_GROUPS_RATIO = 4,
	SHARED_GROUPS_SLACK = 64,
	/* Larger sums by service, as of pods without names, are not worth their room. */
	SERVICE_ROWS_RATIO = 8,
	SERVICE_ROWS_SLACK = 1 << 15,
};

CohortSums cohort_sums_new(const GArray *folded_cgroups)
{
	return (CohortSums){ folded_cgroups, member_sums_new(), .has_cgroups = true };
}

void cohort_sums_clear(CohortSums *cohort)
{
	member_sums_free(cohort->plain);
	member_sums_free(cohort->by_service);
}

static size_t memory_of(const MemberSums *sums)
{
	return sums ? rollup_memory(sums->cell) + hour_table_memory(&sums->hours) : 0;
}

size_t cohort_sums_memory(const CohortSums *cohort)
{
	return memory_of(cohort->plain) + memory_of(cohort->by_service);
}

static struct cgroup_map map_of_plain(const CohortSums *cohort)
{
	return (struct cgroup_map){ .drops = !cohort->has_cgroups };
}

static struct cgroup_map map_of_services(const CohortSums *cohort)
{
	return (struct cgroup_map){ .strings = cohort->folded_cgroups };
}

static void add_sums(MemberSums *sums, const MemberSums *other, struct cgroup_map map)
{
	rollup_merge_mapped(sums->cell, other->cell, map);
	for (unsigned i = 0; i < other->hours.sums->len; i++) {
		struct hour_sum sum = g_array_index(other->hours.sums, struct hour_sum, i);

		sum.key.cgroup = cgroup_map_apply(map, sum.key.cgroup);
		hour_table_add(&sums->hours, &sum);
	}
}

/* So far the plain sums have all cgroups and no pod's, so those fold alike on every host. */
static void begin_services(CohortSums *cohort)
{
	if (cohort->by_service || cohort->lacks_services)
		return;
	cohort->by_service = member_sums_new();
	add_sums(cohort->by_service, cohort->plain, map_of_services(cohort));
}

void cohort_sums_drop_cgroups(CohortSums *cohort)
{
	if (!cohort->has_cgroups)
		return;
	begin_services(cohort);

	g_autoptr(MemberSums) with_cgroups = cohort->plain;
	cohort->plain = member_sums_new();
	cohort->has_cgroups = false;
	add_sums(cohort->plain, with_cgroups, map_of_plain(cohort));
}

void cohort_sums_drop_services(CohortSums *cohort)
{
	g_clear_pointer(&cohort->by_service, member_sums_free);
	cohort->lacks_services = true;
}

static bool services_are_too_large(const CohortSums *cohort)
{
	return cohort->by_service &&
	       rollup_row_count(cohort->by_service->cell) >
		       (uint64_t)SERVICE_ROWS_RATIO * rollup_row_count(cohort->plain->cell) +
			       SERVICE_ROWS_SLACK;
}

void cohort_sums_add(CohortSums *cohort, const MemberSums *member, bool has_pods)
{
	if (has_pods)
		begin_services(cohort);
	add_sums(cohort->plain, member, map_of_plain(cohort));
	if (cohort->by_service)
		add_sums(cohort->by_service, member, map_of_services(cohort));
	cohort->members++;
	cohort->most_groups = MAX(cohort->most_groups, rollup_groups(member->cell)->len);
	if (rollup_groups(cohort->plain->cell)->len >
	    SHARED_GROUPS_RATIO * cohort->most_groups + SHARED_GROUPS_SLACK)
		cohort_sums_drop_cgroups(cohort);
	if (services_are_too_large(cohort))
		cohort_sums_drop_services(cohort);
}

void cohort_hour_clear(CohortHour *hour)
{
	g_clear_pointer(&hour->plain, rollup_free);
	g_clear_pointer(&hour->by_service, rollup_free);
}

size_t cohort_hour_memory(const CohortHour *hour)
{
	return (hour->plain ? rollup_memory(hour->plain) : 0) +
	       (hour->by_service ? rollup_memory(hour->by_service) : 0);
}

void cohort_hour_settle(CohortHour *hour, const CohortSums *cohort)
{
	if (!cohort->by_service) {
		g_clear_pointer(&hour->by_service, rollup_free);
	} else if (!hour->by_service) {
		hour->by_service = rollup_new();
		rollup_merge_mapped(hour->by_service, hour->plain, map_of_services(cohort));
	}
}

void cohort_hour_add(CohortHour *hour, const CohortSums *cohort, const Rollup *member)
{
	hour->plain = hour->plain ?: rollup_new();
	cohort_hour_settle(hour, cohort);
	rollup_merge_mapped(hour->plain, member, map_of_plain(cohort));
	if (hour->by_service)
		rollup_merge_mapped(hour->by_service, member, map_of_services(cohort));
}
