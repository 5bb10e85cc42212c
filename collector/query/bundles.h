/* Reads many hosts' runs as one, where a segment has their rollup in common. */
#pragma once

#include "collector/query/scanner.h"

/*
 * Lists what the scanner is to read of an open segment (struct plan_run): its runs in the plan,
 * with each bundle in place of its runs if the query takes all of them whole and alike.
 */
struct error *bundles_substitute(Scanner *scanner, const struct scanner_options *options,
				 const struct plan_object *segment, const struct run_source *source,
				 GArray *runs);
