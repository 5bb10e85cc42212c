/*
 * Ties a catalog to its objects where the two are named apart. With another's catalog, all objects
 * would be swept away as strays; with another's objects, all would be marked as damaged.
 */
#pragma once

#include "collector/store/catalog.h"
#include "collector/store/objects.h"

/* ERROR_CONFLICT unless they belong together. With make, two that are empty are paired now. */
struct error *pairing_check(Catalog *catalog, Objects *objects, bool make);

/* For the catalog of a data directory: ERROR_CONFLICT if its objects are elsewhere. */
struct error *pairing_check_none(Catalog *catalog);
