/*
 * Grants one agent at a time the lease to upload a module's symbols, so that the others need not.
 * Thread-safe.
 */
#pragma once

#include "collector/catalog/catalog.h"

/*
 * Gives sender the module's lease for UPLOAD_LEASE_SECONDS from now, unless another sender holds
 * it or the stored files have all of contents (enum contents).
 */
struct error *upload_lease_take(Catalog *catalog, const char *module, const char *sender,
				unsigned contents, bool *granted);

/* Does nothing unless sender holds the lease. */
struct error *upload_lease_release(Catalog *catalog, const char *module, const char *sender);
