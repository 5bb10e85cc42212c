/*
 * Runs SQL statements in a transaction, for the catalog's own modules. Both SQLite and PostgreSQL
 * must understand a statement. Its arguments are $1, $2, ...
 */
#pragma once

#include "collector/catalog/catalog.h"

enum {
	SQL_COLUMNS_MAX = 64, /* in a row, and arguments of a statement */
};

struct sql_value {
	enum {
		SQL_TYPE_NULL,
		SQL_TYPE_INT,
		SQL_TYPE_TEXT,
		SQL_TYPE_BLOB
	} type;
	int64_t integer;
	const char *text;
	struct span blob;
};

#define SQL_NULL ((struct sql_value){ .type = SQL_TYPE_NULL })
#define SQL_INT(value) ((struct sql_value){ .type = SQL_TYPE_INT, .integer = (int64_t)(value) })
#define SQL_TEXT(value) ((struct sql_value){ .type = SQL_TYPE_TEXT, .text = (value) })
#define SQL_BLOB(value) ((struct sql_value){ .type = SQL_TYPE_BLOB, .blob = (value) })

struct sql_arguments {
	const struct sql_value *values;
	size_t count;
};

#define SQL_NO_ARGS ((struct sql_arguments){ 0 })
#define SQL_ARGS(...)                                                                              \
	((struct sql_arguments){ (const struct sql_value[]){ __VA_ARGS__ },                        \
				 G_N_ELEMENTS(((const struct sql_value[]){ __VA_ARGS__ })) })

/* row has one value for each column, valid during the call. NULL reads as 0 and as a NULL text. */
typedef struct error *sql_row_handler(void *context, const struct sql_value *row);

/* For an int64_t: keeps the first column, unless it is NULL. */
sql_row_handler sql_take_integer;

/* For a GArray of int64_t: appends the first column. */
sql_row_handler sql_append_integer;

/* For a bool: sets it. */
sql_row_handler sql_set_found;

/* For a GPtrArray: appends a copy of the first column. */
sql_row_handler sql_take_text;

/*
 * sql must be a constant: statements are prepared once. handler may be NULL, and a writer may then
 * hear of the statement's failure from a later call.
 */
struct error *transaction_run(Transaction *transaction, const char *sql,
			      struct sql_arguments arguments, sql_row_handler *handler,
			      void *context);

/*
 * Queues the statement without a round trip to the server: handler may run as late as the next
 * transaction_wait() or commit, so context must last. Statements run in order.
 */
struct error *transaction_queue(Transaction *transaction, const char *sql,
				struct sql_arguments arguments, sql_row_handler *handler,
				void *context);

/* The first column of the first row; leaves *value as it is if there is none, or it is NULL. */
struct error *transaction_get(Transaction *transaction, const char *sql,
			      struct sql_arguments arguments, int64_t *value);

/* Tells whether the statement gives any row. */
struct error *transaction_find(Transaction *transaction, const char *sql,
			       struct sql_arguments arguments, bool *found);

/* As catalog_is_shared(). */
bool transaction_is_shared(const Transaction *transaction);

/* Every object that the catalog refers to. The sweep deletes all others. */
#define SELECT_NAMES_IN_USE "SELECT name FROM objects UNION ALL SELECT object FROM symbol_files"

/* For `IN`: to PostgreSQL, starting a statement costs several times what a row does. */
#define SQL_ID_LIST                                                                                   \
	"($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20," \
	" $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32)"

/* Fills values with the arguments of SQL_ID_LIST. The last id stands in for those that it lacks. */
static inline struct sql_arguments sql_id_list(const int64_t *ids, size_t count,
					       struct sql_value values[CATALOG_IDS_AT_ONCE])
{
	for (size_t i = 0; i < CATALOG_IDS_AT_ONCE; i++)
		values[i] = SQL_INT(ids[MIN(i, count - 1)]);
	return (struct sql_arguments){ values, CATALOG_IDS_AT_ONCE };
}
