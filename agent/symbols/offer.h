/* One offer of a module's symbols: what is held from the moment of sampling until it is written. */
#pragma once

#include "agent/delivery/delivery.h"
#include "agent/symbols/binary.h"
#include "agent/symbols/identity.h"
#include "shared/perf/machine.h"

/* Outlives its offer, in a g_atomic_rc_box. */
struct offer_outcome {
	bool quiet; /* an earlier offer has told the user that the file is missing */
	int failed; /* atomic: the symbols were wanted and could not be written */
};

struct offer_request {
	uint32_t pid;
	const struct mapping *mapping;
	bool imported, suspect, recurring; /* as in struct sighting */
	struct binary binary; /* if it is open already; the offer takes its fd, which may be -1 */
	Identities *identities;
	struct offer_outcome *outcome;
};

/* False if this host is known not to have the module. */
bool offer_prepare(const struct offer_request *request, struct symbol_offer *offer);
