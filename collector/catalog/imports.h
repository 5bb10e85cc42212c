/* Reads and writes the fingerprints of imports, and marks the imports that are pending. */
#pragma once

#include "collector/catalog/catalog.h"
#include "shared/chunk/fingerprint.h"

struct error *catalog_add_fingerprint(Transaction *transaction, int64_t stream,
				      const Fingerprint *fingerprint);

/* For a stream's last chunk. It does nothing if the stream began without a fingerprint. */
struct error *catalog_update_fingerprint(Transaction *transaction, int64_t stream,
					 const Fingerprint *fingerprint);

/* *fingerprint stays NULL if the stream has none. */
struct error *catalog_find_fingerprint(Transaction *transaction, int64_t stream,
				       Fingerprint **fingerprint);

struct stored_import {
	int64_t id;
	char *name;
	bool complete, pending;
	Fingerprint *fingerprint;
};

/* The array frees what its elements hold. */
GArray *stored_imports_new(void);

/* Appends the host's latest imports whose fingerprints name this recording. */
struct error *catalog_list_imports_of(Transaction *transaction, const char *host,
				      const char *recording, GArray *imports);

/* For a stream that has runs, it takes a TRANSACTION_WRITE. They are apart while it is pending. */
struct error *catalog_set_pending(Transaction *transaction, int64_t stream, bool pending);
