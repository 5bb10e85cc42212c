/* Sets apart the runs near an overlap of recordings, so that they are never rolled up. */
#pragma once

#include "collector/catalog/objects.h"

/*
 * Marks the segment's runs that another stream may overlap, and those of that stream which are
 * rolled up already. It keeps segment->revision up to date.
 */
struct error *apart_runs_mark(Catalog *catalog, struct stored_object *segment);
