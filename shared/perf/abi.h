/* Defines those of perf's constants that Debian 12's <linux/perf_event.h> lacks. */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>

#define PERF_MAGIC "PERFILE2"

enum {
	PERF_PIPE_HEADER_SIZE = 16,
	RECORD_HEADER_SIZE = 8,
	RECORD_MAX_SIZE = 0xfff8,
};

enum {
	RECORD_AUX_OUTPUT_HW_ID = 21,
	RECORD_CALLCHAIN_DEFERRED = 22,

	/* Written by the tool, not the kernel: these have no trailer. */
	RECORD_FIRST_TOOL_TYPE = 64,
	RECORD_ATTR = 64,
	RECORD_EVENT_TYPE = 65,
	RECORD_TRACING_DATA = 66,
	RECORD_BUILD_ID = 67,
	RECORD_FINISHED_ROUND = 68,
	RECORD_ID_INDEX = 69,
	RECORD_AUXTRACE_INFO = 70,
	RECORD_AUXTRACE = 71,
	RECORD_AUXTRACE_ERROR = 72,
	RECORD_THREAD_MAP = 73,
	RECORD_CPU_MAP = 74,
	RECORD_STAT_CONFIG = 75,
	RECORD_STAT = 76,
	RECORD_STAT_ROUND = 77,
	RECORD_EVENT_UPDATE = 78,
	RECORD_TIME_CONV = 79,
	RECORD_FEATURE = 80,
	RECORD_COMPRESSED = 81,
	RECORD_FINISHED_INIT = 82,
	RECORD_COMPRESSED2 = 83,

	RECORD_FIRST_SIMPLEPERF_TYPE = 32769,
};

enum {
	EVENT_UPDATE_NAME = 2
};

/* On LOST_SAMPLES: a BPF filter dropped them on purpose, which is no loss. */
#define MISC_LOST_SAMPLES_BPF (1U << 15)

/* On BUILD_ID: the byte after the id says how long it is. */
#define MISC_BUILD_ID_SIZE (1U << 15)

/* On a sample, perfleet's own: its stack ends early. The kernel sets this bit on no sample. */
#define MISC_STACK_CUT (1U << 12)

#define CONTEXT_USER_DEFERRED ((uint64_t)-640)
#define BRANCH_SAMPLE_COUNTERS (1ULL << 19)

/* Bits of the word of flags in perf_event_attr. */
#define ATTR_FLAG_DEFER_CALLCHAIN (1ULL << 38)
#define ATTR_FLAG_DEFER_OUTPUT (1ULL << 39)

/* What perf puts for a pid, tid or CPU that is not known or means "any". */
#define PERF_NO_ID UINT32_MAX

#define OFFCPU_EVENT_NAME "offcpu-time"

/* The kernel's mapping is called this, followed by the symbol whose address is its pgoff. */
#define KERNEL_MAP_NAME "[kernel.kallsyms]"
