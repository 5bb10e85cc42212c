/* Adds a pack and the rows of its new chunks and tombstones to the catalog, in one transaction. */
#pragma once

#include "collector/ingest/pack.h"

/*
 * Deduplicates the uploads while it holds their hosts' locks: a duplicate or a conflict is marked
 * so and adds nothing. *pack_in_use is set if the catalog may refer to the pack, which is possible
 * after a failure too.
 */
struct error *commit_batch(Catalog *catalog, GPtrArray *uploads, const Pack *pack,
			   bool *pack_in_use);
