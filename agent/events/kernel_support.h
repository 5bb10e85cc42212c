/*
 * Probes which perf_event features this kernel has and this user may use, by opening dummy events.
 */
#pragma once

#include <sys/types.h>

#include "shared/perf/time_conv.h"

struct kernel_support {
	bool kernel_samples; /* else user space alone */
	bool whole_host;
	bool cycles;              /* a PMU that can sample them */
	bool lost_counters;       /* Linux 6.0 */
	bool build_ids;           /* 5.12 */
	bool cgroups;             /* 5.7 */
	bool ksymbols;            /* 5.1, with kernel samples */
	bool namespaces;          /* 4.12, with CAP_PERFMON */
	bool inherited_reads;     /* 6.12 */
	bool deferred_callchains; /* 6.19 */
	bool kernel_waits;        /* BPF times waits; only the caller can find that out */
	uint64_t max_frequency;
};

/* Fails, with advice, where this user can record nothing at all. */
struct error *kernel_support_probe(struct kernel_support *support);

uint64_t kernel_max_frequency(void);

/* All zero where the kernel offers no conversion. */
struct time_conv kernel_time_conv(void);

/* The descriptor, or -1 with errno set. */
int sys_perf_event_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd,
			unsigned long flags);

/* An event that counts nothing, disabled, which any user who may record may open. */
struct perf_event_attr dummy_attr(void);

/* The highest kernel.perf_event_paranoid at which any user may do each. */
enum permission {
	PERMIT_OWN_PROCESSES = 2,
	PERMIT_KERNEL_SAMPLES = 1,
	PERMIT_WHOLE_HOST = 0,
	PERMIT_TRACEPOINT_DATA = -1,
};

/* How to get a permission that was refused. The caller frees it. */
char *permission_advice(enum permission permission);
