/*
 * Prepares the offer of a module's symbols to the collector. The offer holds the binary open from
 * the sample on, and writes the symbol file if the collector wants it.
 */
#pragma once

#include "agent/delivery/delivery.h"
#include "agent/symbols/binary.h"
#include "agent/symbols/file_id.h"
#include "shared/perf/machine.h"

/* Outlives its offer, in a g_atomic_rc_box. */
struct offer_outcome {
	bool quiet; /* an earlier offer has told the user that the file is missing */
	int failed; /* atomic: the symbols were wanted and could not be written */
};

struct offer_request {
	uint32_t pid;
	const struct mapping *mapping;
	bool imported, untrusted, recurring; /* as in struct binary_lookup */
	struct binary binary; /* if it is open already; the offer takes its fd, which may be -1 */
	FileIdCache *id_cache;
	struct offer_outcome *outcome;
};

/* False if this host is known not to have the module. */
bool offer_prepare(const struct offer_request *request, struct symbol_offer *offer);
