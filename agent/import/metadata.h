/*
 * Parses a recording's metadata (events, host, clocks and build-ids) from the features of its
 * header, or in pipe mode from records.
 */
#pragma once

#include "agent/import/build_ids.h"
#include "shared/perf/time_conv.h"

enum feature {
	FEATURE_TRACING_DATA = 1,
	FEATURE_BUILD_ID = 2,
	FEATURE_HOSTNAME = 3,
	FEATURE_OSRELEASE = 4,
	FEATURE_VERSION = 5,
	FEATURE_ARCH = 6,
	FEATURE_EVENT_DESC = 12,
	FEATURE_STAT = 19,
	FEATURE_DIR_FORMAT = 24,
	FEATURE_CLOCK_DATA = 29,
	FEATURE_SIMPLEPERF_META_INFO = 129,
	FEATURE_COUNT = 256,
};

struct metadata {
	bool big_endian;
	EventTable *events;
	struct time_conv time_conv;
	BuildIds *build_ids;
	char *hostname, *kernel_release, *perf_version, *arch; /* NULL where unknown */

	/* One instant on the records' clock and on the wall clock. */
	bool has_clock_data;
	uint64_t clock_perf_ns, clock_wall_ns;

	bool has_thread_files; /* the samples are in data.N, beside the header's file */
	bool counts_only;      /* written by `perf stat record` */
	bool traces_offcpu;    /* written by `simpleperf record --trace-offcpu` */

	struct error *damage; /* of the first feature that could not be read */
};

void metadata_init(struct metadata *metadata);
void metadata_clear(struct metadata *metadata);

/* Whether metadata_read_feature() has a use for it. */
bool metadata_wants_feature(uint64_t feature);

/* content is in the recording's own byte order. */
void metadata_read_feature(struct metadata *metadata, uint64_t feature, struct span content);

/* Learns from a little-endian record that describes the recording, and passes over any other. */
struct error *metadata_read_record(struct metadata *metadata, const struct record *record);

/* Old perf's name for the tracepoint with this config. It yields to any other name. */
void metadata_read_event_type(struct metadata *metadata, struct cursor *entry);

/* Whether a record of this type only describes the recording or its layout. */
bool record_is_structural(uint32_t type);

/* Whether it is a type of the kernel's whose layout is known, and so ends with a trailer. */
static inline bool record_is_from_kernel(uint32_t type)
{
	return type >= PERF_RECORD_MMAP && type <= RECORD_CALLCHAIN_DEFERRED;
}
