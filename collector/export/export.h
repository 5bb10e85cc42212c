/*
 * Writes a selection in the formats that other tools read. docs/reference/exports.md says what each
 * holds. Each function does its planning and summing at once, and returns a stream that encodes the
 * result as it is read. It takes the query or the selection, also on failure.
 */
#pragma once

#include "collector/query/exec/query.h"
#include "shared/byte_stream.h"

/* The caller owns both members. */
struct export_result {
	struct byte_stream stream;
	GPtrArray *warnings;
};

enum folded_weight {
	FOLDED_SCALED, /* periods, scaled so that they add up to the number of samples */
	FOLDED_SAMPLES,
	FOLDED_PERIOD,
};

struct error *export_folded(struct query *query, enum folded_weight weight,
			    struct export_result *result);

/* by lists the keys that become each sample's labels, with commas between them. */
struct error *export_pprof(struct query *query, const char *by, struct export_result *result);

struct error *export_flame_graph(struct query *query, struct export_result *result);
struct error *export_firefox(struct query *query, struct export_result *result);

struct perf_data_options {
	bool tag_hosts; /* commands read COMM@HOST */
	bool pipe;      /* the layout that perf reads from a pipe, which needs no measuring pass */
	/* AutoFDO reads no recording that has cgroups, and perf2bolt none that has stacks. */
	bool stacks, cgroups;
	bool dwarf; /* in symbols.tar */
};

/* The merged perf.data, and the build-id cache with its symbols. */
struct error *export_perf_data(struct query_context context, struct selection *selection,
			       const struct perf_data_options *options,
			       struct export_result *result);
struct error *export_symbols_tar(struct query_context context, struct selection *selection,
				 const struct perf_data_options *options,
				 struct export_result *result);
