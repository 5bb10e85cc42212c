/* Holds the parts of a running collector that a query reads from. */
#pragma once

struct query_context {
	struct catalog *catalog;
	struct store *store;
	struct symbols *symbols;
};
