/* Reads all runs of a plan, on every core. */
#pragma once

#include "collector/query/scanner.h"

struct scan_options {
	struct scanner_options scanner; /* fold_bytes is set here */
	Objects *objects;
	Places *places;   /* needed for a focus and for a consumer */
	Symbols *symbols; /* needed for steps, in which idling is told from load */
};

/*
 * Adds the sums to tally. What is damaged is left out, and goes into damaged: the reason by the
 * object's name.
 */
struct error *scan_run(const struct scan_options *options, struct tally *tally,
		       GHashTable *damaged);
