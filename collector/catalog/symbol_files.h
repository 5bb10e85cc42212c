/*
 * Reads and writes the catalog's rows of symbol files, and of the leases that say which agent
 * uploads one. A module is named by module_id_hex().
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "shared/module_id.h"

enum {
	STORED_FILES_MAX = 4, /* each adds a kind of contents that those before it lack */
	OBJECT_NAME_SIZE = 128,
};

struct stored_file {
	char module[MODULE_HEX_SIZE];
	char object[OBJECT_NAME_SIZE];
	uint64_t size, digest;
	/* enum contents; 0 once the file was found damaged, so that it is sent again. */
	unsigned contents;
	int64_t arrival;
};

/* The files of one module, in order of arrival. */
struct stored_files {
	struct stored_file files[STORED_FILES_MAX];
	unsigned count;
	unsigned contents; /* of all together */
};

struct error *catalog_get_symbol_files(Transaction *transaction, const char *module,
				       struct stored_files *stored);

/* Appends a struct stored_file for each file of the modules from first to last, oldest first. */
struct error *catalog_list_symbol_files_between(Transaction *transaction, const char *first,
						const char *last, GArray *files);

/* The same for all modules, in the order of the objects' names. */
struct error *catalog_list_all_symbol_files(Transaction *transaction, GArray *files);

/* Adds the file after its module's others, and deletes the rows of the damaged ones. */
struct error *catalog_add_symbol_file(Transaction *transaction, const struct stored_file *file);

/* Sets the arrival of the module's files, from which retention counts. */
struct error *catalog_touch_symbol_files(Transaction *transaction, const char *module,
					 int64_t now_ns);

struct error *catalog_mark_symbol_file_damaged(Transaction *transaction,
					       const struct stored_file *file);

struct upload_lease {
	const char *module, *sender;
	int64_t start_ns, duration_ns;
};

/* Tells whether another sender holds the module's lease at start_ns. */
struct error *catalog_has_other_upload_lease(Transaction *transaction,
					     const struct upload_lease *lease, bool *found);

/* Replaces the module's lease, and deletes all leases that have run out. */
struct error *catalog_set_upload_lease(Transaction *transaction, const struct upload_lease *lease);

struct error *catalog_delete_upload_lease(Transaction *transaction, const char *module,
					  const char *sender);
