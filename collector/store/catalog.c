#include <inttypes.h>

#include "collector/store/catalog_backend.h"
#include "collector/store/schema_text.h"

void catalog_free(Catalog *catalog)
{
	if (catalog)
		catalog->backend->free(catalog);
}

bool catalog_is_shared(const Catalog *catalog)
{
	return catalog->backend->is_shared;
}

void catalog_append_steps(GString *script, int64_t from, int64_t to)
{
	static const char *const steps[SCHEMA_VERSION] = { SCHEMA_1_TEXT, SCHEMA_2_TEXT };

	for (int64_t version = MAX(from, 0); version < MIN(to, SCHEMA_VERSION); version++)
		g_string_append(script, steps[version]);
}

struct error *catalog_check_version(int64_t version)
{
	if (version <= SCHEMA_VERSION)
		return NULL;
	return error_new(ERROR_INVALID,
			 "it has version %" PRId64 " and this collector knows up to %d;"
			 " run the newer perfleet-collector that wrote it",
			 version, SCHEMA_VERSION);
}

int64_t catalog_now(Catalog *catalog, int64_t *error_ns)
{
	int64_t ignored;
	return catalog->backend->now(catalog, error_ns ? error_ns : &ignored);
}

struct error *catalog_trim(Catalog *catalog)
{
	return catalog->backend->trim(catalog);
}

struct error *catalog_verify(Catalog *catalog)
{
	return catalog->backend->verify(catalog);
}

struct error *catalog_copy(Catalog *catalog, const char *path)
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

struct error *sql_take_text(void *context, const struct sql_value *row)
{
	g_ptr_array_add(context, g_strdup(row[0].text));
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

struct error *transaction_commit(Transaction *transaction)
{
	return transaction->catalog->backend->commit(transaction);
}

void transaction_free(Transaction *transaction)
{
	if (transaction)
		transaction->catalog->backend->end(transaction);
}
