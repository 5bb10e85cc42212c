#include "collector/catalog/sqlite/connection_private.h"

#include <errno.h>
#include <sqlite3.h>
#include <stdlib.h>

enum {
	/* Only another process, such as a back-up, makes a connection wait. */
	BUSY_TIMEOUT_MS = 10000,
};

struct sqlite_connection {
	sqlite3 *db;
	GHashTable *statements; /* by their text */
};

static enum error_code code_of_result(int result, int errnum)
{
	switch (result & 0xff) {
	case SQLITE_FULL:
		return ERROR_NO_SPACE;
	case SQLITE_IOERR:
	case SQLITE_CANTOPEN:
		if (result == SQLITE_IOERR_SHMSIZE || errnum == ENOSPC || errnum == EDQUOT)
			return ERROR_NO_SPACE;
		return ERROR_UNAVAILABLE;
	case SQLITE_BUSY:
	case SQLITE_LOCKED:
	case SQLITE_NOMEM:
		return ERROR_UNAVAILABLE;
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
		return ERROR_DAMAGED;
	default:
		return ERROR_FAILED;
	}
}

static struct error *last_error(sqlite3 *db)
{
	int result = sqlite3_extended_errcode(db);
	bool from_system = (result & 0xff) == SQLITE_IOERR || (result & 0xff) == SQLITE_CANTOPEN;
	int errnum = from_system ? sqlite3_system_errno(db) : 0;
	struct error *err =
		error_new(code_of_result(result, errnum), "catalog: %s%s%s", sqlite3_errmsg(db),
			  errnum ? ": " : "", errnum ? g_strerror(errnum) : "");
	err->errnum = errnum;
	return err;
}

static void statement_free(void *statement)
{
	sqlite3_finalize(statement);
}

struct error *sqlite_open(const char *path, const char *vfs, SqliteConnection **connection)
{
	g_autoptr(SqliteConnection) opened = g_new0(SqliteConnection, 1);
	opened->statements = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, statement_free);
	if (sqlite3_open_v2(path, &opened->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, vfs))
		return last_error(opened->db);
	sqlite3_busy_timeout(opened->db, BUSY_TIMEOUT_MS);
	*connection = g_steal_pointer(&opened);
	return NULL;
}

void sqlite_close(SqliteConnection *connection)
{
	if (!connection)
		return;
	g_hash_table_unref(connection->statements);
	sqlite3_close(connection->db);
	g_free(connection);
}

static int bind_value(sqlite3_stmt *statement, int index, const struct sql_value *value)
{
	switch (value->type) {
	case SQL_TYPE_INT:
		return sqlite3_bind_int64(statement, index, value->integer);
	case SQL_TYPE_TEXT:
		return sqlite3_bind_text(statement, index, value->text, -1, SQLITE_STATIC);
	case SQL_TYPE_BLOB:
		/* A null pointer would bind NULL, and not an empty blob. */
		return sqlite3_bind_blob64(statement, index,
					   value->blob.size ? (const void *)value->blob.data : "",
					   value->blob.size, SQLITE_STATIC);
	default:
		return sqlite3_bind_null(statement, index);
	}
}

/* To SQLite "$2" is a name, and names are numbered in the order in which they first appear. */
static struct error *bind_arguments(sqlite3_stmt *statement, struct sql_arguments arguments)
{
	for (int index = sqlite3_bind_parameter_count(statement); index > 0; index--) {
		const char *name = sqlite3_bind_parameter_name(statement, index);
		size_t number = name ? strtoul(name + 1, NULL, 10) : 0;
		if (number == 0 || number > arguments.count)
			return error_new(ERROR_FAILED, "catalog: an argument is missing for %s",
					 sqlite3_sql(statement));
		if (bind_value(statement, index, &arguments.values[number - 1]))
			return last_error(sqlite3_db_handle(statement));
	}
	return NULL;
}

static struct sql_value column_value(sqlite3_stmt *statement, int column)
{
	switch (sqlite3_column_type(statement, column)) {
	case SQLITE_NULL:
		return SQL_NULL;
	case SQLITE_TEXT:
		return SQL_TEXT((const char *)sqlite3_column_text(statement, column));
	case SQLITE_BLOB: {
		struct span blob = { sqlite3_column_blob(statement, column) };
		blob.size = (size_t)sqlite3_column_bytes(statement, column);
		return SQL_BLOB(blob);
	}
	default:
		return SQL_INT(sqlite3_column_int64(statement, column));
	}
}

static struct error *step_through(sqlite3_stmt *statement, sql_row_handler *handler, void *context)
{
	struct sql_value row[SQL_COLUMNS_MAX];
	int columns = sqlite3_column_count(statement);
	g_assert(columns <= SQL_COLUMNS_MAX);

	int result;
	while ((result = sqlite3_step(statement)) == SQLITE_ROW) {
		if (!handler)
			continue;
		for (int column = 0; column < columns; column++)
			row[column] = column_value(statement, column);
		TRY(handler(context, row));
	}
	return result == SQLITE_DONE ? NULL : last_error(sqlite3_db_handle(statement));
}

struct error *sqlite_run(SqliteConnection *connection, const char *sql,
			 struct sql_arguments arguments, sql_row_handler *handler, void *context)
{
	/* It leaves the table while it runs, so that a handler may run the same text. */
	void *key = NULL;
	sqlite3_stmt *statement = NULL;
	if (!g_hash_table_steal_extended(connection->statements, sql, &key, (void **)&statement)) {
		if (sqlite3_prepare_v3(connection->db, sql, -1, SQLITE_PREPARE_PERSISTENT,
				       &statement, NULL))
			return last_error(connection->db);
		key = g_strdup(sql);
	}

	struct error *err = bind_arguments(statement, arguments);
	if (!err)
		err = step_through(statement, handler, context);
	sqlite3_reset(statement);
	sqlite3_clear_bindings(statement);
	g_hash_table_replace(connection->statements, key, statement);
	return err;
}

struct error *sqlite_run_script(SqliteConnection *connection, const char *sql)
{
	return sqlite3_exec(connection->db, sql, NULL, NULL, NULL) ? last_error(connection->db)
								   : NULL;
}

bool sqlite_in_transaction(SqliteConnection *connection)
{
	return !sqlite3_get_autocommit(connection->db);
}

struct error *sqlite_checkpoint(SqliteConnection *connection)
{
	/* Waiting for a long query would hold up every acknowledgement. */
	sqlite3_busy_timeout(connection->db, 0);
	int result = sqlite3_wal_checkpoint_v2(connection->db, NULL, SQLITE_CHECKPOINT_TRUNCATE,
					       NULL, NULL);
	struct error *err =
		result == SQLITE_OK || result == SQLITE_BUSY ? NULL : last_error(connection->db);
	sqlite3_busy_timeout(connection->db, BUSY_TIMEOUT_MS);
	return err;
}
