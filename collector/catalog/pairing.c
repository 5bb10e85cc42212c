#include "collector/catalog/pairing.h"

#include "collector/catalog/sql_private.h"

static struct error *take_pairing(void *context, const struct sql_value *row)
{
	struct catalog_pairing *pairing = context;

	g_strlcpy(pairing->identity, row[0].text ?: "", sizeof(pairing->identity));
	pairing->has_marker = row[1].integer;
	return NULL;
}

struct error *catalog_get_pairing(Transaction *transaction, struct catalog_pairing *pairing)
{
	*pairing = (struct catalog_pairing){ 0 };
	return transaction_run(transaction, "SELECT identity, marked FROM pairing", SQL_NO_ARGS,
			       take_pairing, pairing);
}

struct error *catalog_has_any_object(Transaction *transaction, bool *found)
{
	return transaction_find(transaction,
				"SELECT 1 FROM (" SELECT_NAMES_IN_USE ") AS used LIMIT 1",
				SQL_NO_ARGS, found);
}

struct error *catalog_begin_pairing(Transaction *transaction, const char *identity)
{
	return transaction_run(transaction, "INSERT INTO pairing (identity, marked) VALUES ($1, 0)",
			       SQL_ARGS(SQL_TEXT(identity)), NULL, NULL);
}

struct error *catalog_finish_pairing(Transaction *transaction)
{
	return transaction_run(transaction, "UPDATE pairing SET marked = 1", SQL_NO_ARGS, NULL,
			       NULL);
}

struct error *catalog_delete_pairing(Transaction *transaction)
{
	return transaction_run(transaction, "DELETE FROM pairing", SQL_NO_ARGS, NULL, NULL);
}
