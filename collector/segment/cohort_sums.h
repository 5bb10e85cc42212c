/*
 * Adds up the members of a cohort, for its day and its hours. Beside the plain sums it keeps sums
 * by service, with folded cgroups, where the plain ones do not tell a sample's service.
 */
#pragma once

#include "collector/segment/member_sums.h"

typedef struct cohort_sums {
	/* For each string that is a cgroup of the latest member, the string that it folds to. */
	const GArray *folded_cgroups;
	MemberSums *plain;
	MemberSums *by_service; /* or NULL */
	bool has_cgroups;       /* the plain sums do; they drop those that few members share */
	bool lacks_services;    /* for good */
	uint32_t members, most_groups;
} CohortSums;

CohortSums cohort_sums_new(const GArray *folded_cgroups);
void cohort_sums_clear(CohortSums *cohort);
size_t cohort_sums_memory(const CohortSums *cohort);

/* has_pods: one of the member's cgroups is a pod's, and so means something only on its host. */
void cohort_sums_add(CohortSums *cohort, const MemberSums *member, bool has_pods);

void cohort_sums_drop_cgroups(CohortSums *cohort);
void cohort_sums_drop_services(CohortSums *cohort);

/* One hour of a cohort. It starts zeroed. */
typedef struct cohort_hour {
	Rollup *plain, *by_service;
} CohortHour;

void cohort_hour_clear(CohortHour *hour);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CohortHour, cohort_hour_clear)
size_t cohort_hour_memory(const CohortHour *hour);

/* Adds an hour of the member that cohort_sums_add() has had last. */
void cohort_hour_add(CohortHour *hour, const CohortSums *cohort, const Rollup *member);

/* Gives the hour sums by service if and only if the cohort has those now. */
void cohort_hour_settle(CohortHour *hour, const CohortSums *cohort);
