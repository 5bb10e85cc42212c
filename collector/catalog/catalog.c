#include "collector/catalog/backend_private.h"

void catalog_free(Catalog *catalog)
{
	if (catalog)
		catalog->backend->free(catalog);
}

bool catalog_is_shared(const Catalog *catalog)
{
	return catalog->backend->is_shared;
}

int64_t catalog_now(Catalog *catalog, int64_t *error_ns)
{
	int64_t ignored;
	return catalog->backend->now(catalog, error_ns ? error_ns : &ignored);
}

struct error *catalog_ping(Catalog *catalog)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	return transaction_run(transaction, "SELECT id FROM hosts LIMIT 1", SQL_NO_ARGS, NULL,
			       NULL);
}

struct error *catalog_vacuum(Catalog *catalog)
{
	return catalog->backend->vacuum(catalog);
}

struct error *catalog_verify(Catalog *catalog)
{
	return catalog->backend->verify(catalog);
}

struct error *catalog_copy_to_file(Catalog *catalog, const char *path)
{
	return catalog->backend->copy(catalog, path);
}

struct error *transaction_begin(Catalog *catalog, enum transaction_kind kind,
				Transaction **transaction)
{
	return catalog->backend->begin(catalog, kind, transaction);
}

struct error *transaction_run(Transaction *transaction, const char *sql,
			      struct sql_arguments arguments, sql_row_handler *handler,
			      void *context)
{
	return transaction->catalog->backend->run(transaction, sql, arguments, handler, context);
}

struct error *transaction_queue(Transaction *transaction, const char *sql,
				struct sql_arguments arguments, sql_row_handler *handler,
				void *context)
{
	return transaction->catalog->backend->queue(transaction, sql, arguments, handler, context);
}

struct error *transaction_wait(Transaction *transaction)
{
	const struct catalog_backend *backend = transaction->catalog->backend;
	return backend->wait ? backend->wait(transaction) : NULL;
}

struct error *sql_take_integer(void *context, const struct sql_value *row)
{
	if (row[0].type != SQL_TYPE_NULL)
		*(int64_t *)context = row[0].integer;
	return NULL;
}

struct error *sql_set_found(void *context, const struct sql_value *row)
{
	*(bool *)context = true;
	return NULL;
}

struct error *sql_take_text(void *context, const struct sql_value *row)
{
	g_ptr_array_add(context, g_strdup(row[0].text));
	return NULL;
}

struct error *sql_append_integer(void *context, const struct sql_value *row)
{
	g_array_append_vals(context, &row[0].integer, 1);
	return NULL;
}

struct first_value {
	int64_t *value;
	bool seen;
};

static struct error *take_first_value(void *context, const struct sql_value *row)
{
	struct first_value *first = context;
	if (!first->seen && row[0].type != SQL_TYPE_NULL)
		*first->value = row[0].integer;
	first->seen = true;
	return NULL;
}

struct error *transaction_get(Transaction *transaction, const char *sql,
			      struct sql_arguments arguments, int64_t *value)
{
	struct first_value first = { 0 };
	first.value = value;
	return transaction_run(transaction, sql, arguments, take_first_value, &first);
}

struct error *transaction_find(Transaction *transaction, const char *sql,
			       struct sql_arguments arguments, bool *found)
{
	*found = false;
	return transaction_run(transaction, sql, arguments, sql_set_found, found);
}

bool transaction_is_shared(const Transaction *transaction)
{
	return catalog_is_shared(transaction->catalog);
}

struct error *transaction_commit(Transaction *transaction)
{
	return transaction->catalog->backend->commit(transaction);
}

void transaction_free(Transaction *transaction)
{
	if (transaction)
		transaction->catalog->backend->end(transaction);
}
