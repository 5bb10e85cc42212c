#include "collector/catalog/postgres/copy_private.h"

#include "collector/catalog/backend_private.h"
#include "collector/catalog/migrations/migrations_private.h"

struct table {
	char *name;
	GString *columns, *placeholders;
	size_t column_count;
	bool has_id;
};

struct inserter {
	Transaction *to;
	const char *insert;
	size_t columns;
	uint64_t rows;
};

static void table_free(void *data)
{
	struct table *table = data;

	g_free(table->name);
	g_string_free(table->columns, true);
	g_string_free(table->placeholders, true);
	g_free(table);
}

static struct error *take_column(void *context, const struct sql_value *row)
{
	GPtrArray *tables = context;
	struct table *table = tables->len ? tables->pdata[tables->len - 1] : NULL;

	if (!table || !g_str_equal(table->name, row[0].text)) {
		table = g_new(struct table, 1);
		*table =
			(struct table){ g_strdup(row[0].text), g_string_new(""), g_string_new("") };
		g_ptr_array_add(tables, table);
	}

	const char *comma = table->column_count++ ? ", " : "";
	g_string_append_printf(table->columns, "%s%s", comma, row[1].text);
	g_string_append_printf(table->placeholders, "%s$%zu", comma, table->column_count);
	table->has_id |= g_str_equal(row[1].text, "id");
	return NULL;
}

/* In order of creation, so a table comes after those that it refers to. */
static struct error *list_tables(Transaction *sqlite, GPtrArray *tables)
{
	/* The names go into statements, so they are plain words. */
	return transaction_run(
		sqlite,
		"SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c"
		" WHERE t.type = 'table' AND t.name NOT IN ('pairing', 'strays')"
		" AND t.name NOT GLOB 'sqlite_*' AND t.name || c.name NOT GLOB '*[^a-z0-9_]*'"
		" ORDER BY t.rowid, c.cid",
		SQL_NO_ARGS, take_column, tables);
}

static char *insert_statement(const struct table *table)
{
	return g_strdup_printf("INSERT INTO %s (%s) VALUES (%s)", table->name, table->columns->str,
			       table->placeholders->str);
}

static struct error *insert_row(void *context, const struct sql_value *row)
{
	struct inserter *inserter = context;

	inserter->rows++;
	return transaction_run(inserter->to, inserter->insert,
			       (struct sql_arguments){ row, inserter->columns }, NULL, NULL);
}

/* Through a cursor, as a plain SELECT would arrive in memory whole. */
static struct error *copy_table(Transaction *postgres, const struct table *table,
				Transaction *sqlite)
{
	g_autofree char *declare = g_strdup_printf("DECLARE all_%s CURSOR FOR SELECT %s FROM %s",
						   table->name, table->columns->str, table->name);
	g_autofree char *fetch = g_strdup_printf("FETCH 2000 FROM all_%s", table->name);
	g_autofree char *insert = insert_statement(table);
	struct inserter inserter = { sqlite, insert, table->column_count };

	TRY(transaction_run(postgres, declare, SQL_NO_ARGS, NULL, NULL));
	do {
		inserter.rows = 0;
		TRY(transaction_run(postgres, fetch, SQL_NO_ARGS, insert_row, &inserter));
	} while (inserter.rows);
	return NULL;
}

struct error *postgres_copy_to_file(Catalog *postgres, const char *path)
{
	g_autoptr(GPtrArray) tables = g_ptr_array_new_with_free_func(table_free);
	g_autoptr(Catalog) file = NULL;
	g_autoptr(Transaction) from = NULL;
	g_autoptr(Transaction) to = NULL;
	int64_t version = 0;

	TRY(transaction_begin(postgres, TRANSACTION_READ, &from));
	TRY(transaction_get(from, "SELECT version FROM perfleet_schema", SQL_NO_ARGS, &version));
	TRY(migrations_check_version(version));
	TRY(catalog_open_sqlite_at(path, version, &file));
	TRY(transaction_begin(file, TRANSACTION_WRITE, &to));
	TRY(list_tables(to, tables));
	for (unsigned i = 0; i < tables->len; i++)
		TRY(copy_table(from, tables->pdata[i], to));
	return transaction_commit(to);
}

static struct error *load_table(Transaction *sqlite, const struct table *table,
				Transaction *postgres)
{
	g_autofree char *select =
		g_strdup_printf("SELECT %s FROM %s", table->columns->str, table->name);
	g_autofree char *insert = insert_statement(table);
	g_autofree char *advance_sequence = g_strdup_printf(
		"SELECT setval(pg_get_serial_sequence('%s', 'id'), MAX(id)) FROM %s", table->name,
		table->name);
	struct inserter inserter = { postgres, insert, table->column_count };

	TRY(transaction_run(sqlite, select, SQL_NO_ARGS, insert_row, &inserter));
	return table->has_id ? transaction_run(postgres, advance_sequence, SQL_NO_ARGS, NULL, NULL)
			     : NULL;
}

struct error *catalog_has_data(Transaction *transaction, bool *found)
{
	return transaction_find(transaction,
				"SELECT 1 FROM hosts UNION ALL SELECT 1 FROM symbol_files"
				" UNION ALL SELECT 1 FROM bursts LIMIT 1",
				SQL_NO_ARGS, found);
}

struct error *catalog_copy_from_sqlite(Transaction *transaction, Catalog *sqlite)
{
	g_autoptr(GPtrArray) tables = g_ptr_array_new_with_free_func(table_free);
	g_autoptr(Transaction) from = NULL;

	TRY(transaction_begin(sqlite, TRANSACTION_READ, &from));
	TRY(list_tables(from, tables));
	for (unsigned i = 0; i < tables->len; i++)
		TRY(load_table(from, tables->pdata[i], transaction));
	return NULL;
}
