/* Reads and writes the identity that ties a catalog to its objects. store/catalog_pairing.h says
 * why. */
#pragma once

#include "collector/catalog/catalog.h"

struct catalog_pairing {
	char identity[56]; /* empty if the catalog has none yet */
	bool has_marker;   /* the object that names the identity has been written */
};

struct error *catalog_get_pairing(Transaction *transaction, struct catalog_pairing *pairing);

/* A catalog that lists objects without having an identity belongs to a data directory. */
struct error *catalog_has_any_object(Transaction *transaction, bool *found);

/* Pairing takes these two steps, each with a commit of its own. */
struct error *catalog_begin_pairing(Transaction *transaction, const char *identity);
struct error *catalog_finish_pairing(Transaction *transaction);

struct error *catalog_delete_pairing(Transaction *transaction);
