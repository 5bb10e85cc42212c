/* Converts arguments to PostgreSQL's binary format, and rows from it. */
#pragma once

#include <libpq-fe.h>

#include "collector/catalog/sql_private.h"

enum {
	POSTGRES_BINARY = 1
};

/* The arrays that libpq takes. They point into themselves and into the arguments. */
struct postgres_arguments {
	int count;
	Oid types[SQL_COLUMNS_MAX];
	const char *values[SQL_COLUMNS_MAX];
	int lengths[SQL_COLUMNS_MAX], formats[SQL_COLUMNS_MAX];
	uint64_t integers[SQL_COLUMNS_MAX];
	char signature[SQL_COLUMNS_MAX + 1]; /* a character for each type */
};

void postgres_arguments_bind(struct postgres_arguments *bound, struct sql_arguments arguments);

struct error *postgres_rows_visit(const PGresult *result, sql_row_handler *handler, void *context);
