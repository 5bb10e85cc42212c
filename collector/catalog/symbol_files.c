#include "collector/catalog/symbol_files.h"

#include "collector/catalog/rollups.h"
#include "collector/catalog/sql_private.h"

#define SELECT_FILES "SELECT module, object, size, digest, contents, arrival FROM symbol_files"

/* A lease that ends over two durations ahead dates from before the clock was set back. */
#define IN_FORCE "expires BETWEEN $1 AND $2"
#define IN_FORCE_ARGS(lease)                                                                       \
	SQL_INT((lease)->start_ns), SQL_INT((lease)->start_ns + 2 * (lease)->duration_ns)

static struct stored_file file_of_row(const struct sql_value *row)
{
	struct stored_file file = { .size = row[2].integer,
				    .digest = row[3].integer,
				    .contents = row[4].integer,
				    .arrival = row[5].integer };
	g_strlcpy(file.module, row[0].text, sizeof(file.module));
	g_strlcpy(file.object, row[1].text, sizeof(file.object));
	return file;
}

static struct error *take_module_file(void *context, const struct sql_value *row)
{
	struct stored_files *stored = context;
	if (stored->count < STORED_FILES_MAX) {
		stored->files[stored->count] = file_of_row(row);
		stored->contents |= stored->files[stored->count++].contents;
	}
	return NULL;
}

struct error *catalog_get_symbol_files(Transaction *transaction, const char *module,
				       struct stored_files *stored)
{
	stored->count = stored->contents = 0;
	return transaction_run(transaction, SELECT_FILES " WHERE module = $1 ORDER BY position",
			       SQL_ARGS(SQL_TEXT(module)), take_module_file, stored);
}

static struct error *append_file(void *files, const struct sql_value *row)
{
	struct stored_file file = file_of_row(row);
	g_array_append_val(files, file);
	return NULL;
}

struct error *catalog_list_symbol_files_between(Transaction *transaction, const char *first,
						const char *last, GArray *files)
{
	return transaction_run(transaction,
			       SELECT_FILES
			       " WHERE module BETWEEN $1 AND $2 ORDER BY arrival, module",
			       SQL_ARGS(SQL_TEXT(first), SQL_TEXT(last)), append_file, files);
}

struct error *catalog_list_all_symbol_files(Transaction *transaction, GArray *files)
{
	return transaction_run(transaction, SELECT_FILES " ORDER BY object", SQL_NO_ARGS,
			       append_file, files);
}

struct error *catalog_add_symbol_file(Transaction *transaction, const struct stored_file *file)
{
	struct sql_value module = SQL_TEXT(file->module);
	TRY(transaction_run(transaction,
			    "DELETE FROM symbol_files WHERE module = $1 AND contents = 0",
			    SQL_ARGS(module), NULL, NULL));
	TRY(catalog_make_module_stale(transaction, file->module));
	int64_t last = -1;
	TRY(transaction_get(transaction, "SELECT MAX(position) FROM symbol_files WHERE module = $1",
			    SQL_ARGS(module), &last));
	return transaction_run(
		transaction,
		"INSERT INTO symbol_files (module, position, contents, object, size, digest, arrival,"
		" writer_version) VALUES ($1, $2, $3, $4, $5, $6, $7, 3)",
		SQL_ARGS(module, SQL_INT(last + 1), SQL_INT(file->contents), SQL_TEXT(file->object),
			 SQL_INT(file->size), SQL_INT(file->digest), SQL_INT(file->arrival)),
		NULL, NULL);
}

struct error *catalog_touch_symbol_files(Transaction *transaction, const char *module,
					 int64_t now_ns)
{
	return transaction_run(transaction,
			       "UPDATE symbol_files SET arrival = $2 WHERE module = $1",
			       SQL_ARGS(SQL_TEXT(module), SQL_INT(now_ns)), NULL, NULL);
}

struct error *catalog_mark_symbol_file_damaged(Transaction *transaction,
					       const struct stored_file *file)
{
	TRY(catalog_make_module_stale(transaction, file->module));
	return transaction_run(
		transaction,
		"UPDATE symbol_files SET contents = 0 WHERE module = $1 AND object = $2",
		SQL_ARGS(SQL_TEXT(file->module), SQL_TEXT(file->object)), NULL, NULL);
}

struct error *catalog_has_other_upload_lease(Transaction *transaction,
					     const struct upload_lease *lease, bool *found)
{
	int64_t others = 0;
	TRY(transaction_get(
		transaction,
		"SELECT COUNT(*) FROM upload_leases WHERE " IN_FORCE
		" AND module = $3 AND sender <> $4",
		SQL_ARGS(IN_FORCE_ARGS(lease), SQL_TEXT(lease->module), SQL_TEXT(lease->sender)),
		&others));
	*found = others > 0;
	return NULL;
}

struct error *catalog_set_upload_lease(Transaction *transaction, const struct upload_lease *lease)
{
	TRY(transaction_run(transaction,
			    "DELETE FROM upload_leases WHERE NOT (" IN_FORCE ") OR module = $3",
			    SQL_ARGS(IN_FORCE_ARGS(lease), SQL_TEXT(lease->module)), NULL, NULL));
	return transaction_run(
		transaction,
		"INSERT INTO upload_leases (module, sender, expires) VALUES ($1, $2, $3)",
		SQL_ARGS(SQL_TEXT(lease->module), SQL_TEXT(lease->sender),
			 SQL_INT(lease->start_ns + lease->duration_ns)),
		NULL, NULL);
}

struct error *catalog_delete_upload_lease(Transaction *transaction, const char *module,
					  const char *sender)
{
	return transaction_run(transaction,
			       "DELETE FROM upload_leases WHERE module = $1 AND sender = $2",
			       SQL_ARGS(SQL_TEXT(module), SQL_TEXT(sender)), NULL, NULL);
}
