/*
 * Checks that a catalog and an object store belong together, when flags name them separately. The
 * catalog has a random identity, and a marker object names it. With the wrong catalog, all objects
 * would be swept away as orphans; with the wrong objects, all would be marked as damaged.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/objects/objects.h"

/* ERROR_CONFLICT unless they belong together. With create, two that are empty are paired now. */
struct error *pairing_check(Catalog *catalog, Objects *objects, bool create);

/* For the catalog of a data directory: ERROR_CONFLICT if its objects are elsewhere. */
struct error *pairing_check_none(Catalog *catalog);
