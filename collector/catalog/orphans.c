#include "collector/catalog/orphans.h"

#include "collector/catalog/sql_private.h"

#define SELECT_NAMES_IN_USE_OR_RETIRED SELECT_NAMES_IN_USE " UNION ALL SELECT name FROM retired"
#define MARK_ALL_BUT(names)                                                                        \
	"UPDATE strays SET condemned = 1 WHERE last_seen = $1 AND first_seen <= $2 AND NOT EXISTS" \
	" (SELECT 1 FROM (" names ") AS kept WHERE kept.name = strays.name) RETURNING name"

static struct error *refuse_as_swept(void *context, const struct sql_value *row)
{
	return error_new(ERROR_UNAVAILABLE, "%s took so long to commit that it has been swept away",
			 row[0].text);
}

struct error *catalog_check_not_swept(Transaction *transaction, const char *name)
{
	return transaction_queue(transaction,
				 "SELECT name FROM strays WHERE name = $1 AND condemned = 1",
				 SQL_ARGS(SQL_TEXT(name)), refuse_as_swept, NULL);
}

static struct error *remove_name(void *names, const struct sql_value *row)
{
	g_hash_table_remove(names, row[0].text);
	return NULL;
}

struct error *catalog_subtract_known_objects(Transaction *transaction, GHashTable *names)
{
	return transaction_run(transaction,
			       transaction_is_shared(transaction) ? SELECT_NAMES_IN_USE_OR_RETIRED
								  : SELECT_NAMES_IN_USE,
			       SQL_NO_ARGS, remove_name, names);
}

struct error *catalog_mark_orphans(Transaction *transaction, const GList *names,
				   const struct sweep_times *times, GPtrArray *marked)
{
	for (; names; names = names->next)
		TRY(transaction_run(
			transaction,
			"INSERT INTO strays (name, first_seen, last_seen) VALUES ($1, $2, $2)"
			" ON CONFLICT (name) DO UPDATE SET last_seen = $2",
			SQL_ARGS(SQL_TEXT(names->data), SQL_INT(times->now_ns)), NULL, NULL));
	TRY(transaction_run(
		transaction,
		"DELETE FROM strays WHERE last_seen < $1 AND (condemned = 0 OR last_seen < $2)",
		SQL_ARGS(SQL_INT(times->now_ns), SQL_INT(times->forget_before_ns)), NULL, NULL));
	return transaction_run(transaction,
			       transaction_is_shared(transaction)
				       ? MARK_ALL_BUT(SELECT_NAMES_IN_USE_OR_RETIRED)
				       : MARK_ALL_BUT(SELECT_NAMES_IN_USE),
			       SQL_ARGS(SQL_INT(times->now_ns), SQL_INT(times->mark_until_ns)),
			       sql_take_text, marked);
}

struct error *catalog_has_marked_orphan(Transaction *transaction, bool *found)
{
	return transaction_find(transaction, "SELECT 1 FROM strays WHERE condemned = 1 LIMIT 1",
				SQL_NO_ARGS, found);
}

struct error *catalog_clear_orphans(Transaction *transaction)
{
	return transaction_run(transaction, "DELETE FROM strays", SQL_NO_ARGS, NULL, NULL);
}
