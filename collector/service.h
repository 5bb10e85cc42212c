/* The parts of a running collector, as a route's handler sees them. */
#pragma once

#include <stdint.h>

struct service {
	struct catalog *catalog;
	struct objects *objects;
	struct ingest *ingest;
	struct store *store;
	struct symbols *symbols;
};
