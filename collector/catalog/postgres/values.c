#include "collector/catalog/postgres/values_private.h"

/* From pg_type, where they are fixed for good. */
enum {
	TYPE_INFERRED = 0,
	TYPE_BOOL = 16,
	TYPE_BYTEA = 17,
	TYPE_NAME = 19,
	TYPE_INT8 = 20,
	TYPE_INT2 = 21,
	TYPE_INT4 = 23,
	TYPE_TEXT = 25,
	TYPE_VARCHAR = 1043,
	TYPE_NUMERIC = 1700,
};

enum {
	NUMERIC_BASE = 10000,
	NUMERIC_HEADER_SIZE = 8,
};

static void bind_value(struct postgres_arguments *bound, size_t index,
		       const struct sql_value *value)
{
	struct span bytes = { 0 };

	switch (value->type) {
	case SQL_TYPE_INT:
		bound->types[index] = TYPE_INT8;
		bound->integers[index] = GUINT64_TO_BE((uint64_t)value->integer);
		bytes = (struct span){ (const uint8_t *)&bound->integers[index], sizeof(uint64_t) };
		break;
	case SQL_TYPE_TEXT:
		bound->types[index] = TYPE_TEXT;
		bytes = (struct span){ (const uint8_t *)value->text, strlen(value->text ?: "") };
		break;
	case SQL_TYPE_BLOB:
		/* A null pointer would be NULL, and not an empty blob. */
		bound->types[index] = TYPE_BYTEA;
		bytes = (struct span){ value->blob.data ?: (const uint8_t *)"", value->blob.size };
		break;
	default:
		bound->types[index] = TYPE_INFERRED;
	}
	bound->values[index] = (const char *)bytes.data;
	bound->lengths[index] = (int)bytes.size;
	bound->formats[index] = POSTGRES_BINARY;
	bound->signature[index] = (char)('0' + value->type);
}

void postgres_arguments_bind(struct postgres_arguments *bound, struct sql_arguments arguments)
{
	g_assert(arguments.count <= SQL_COLUMNS_MAX);
	bound->count = (int)arguments.count;
	bound->signature[arguments.count] = '\0';
	for (size_t i = 0; i < arguments.count; i++)
		bind_value(bound, i, &arguments.values[i]);
}

static int64_t signed_big_endian(const uint8_t *bytes, size_t size)
{
	uint64_t value = size && bytes[0] >> 7 ? UINT64_MAX : 0;

	for (size_t i = 0; i < size; i++)
		value = value << 8 | bytes[i];
	return (int64_t)value;
}

/* What SUM() gives: count, weight, sign and scale, then the digits but for trailing zeros. */
static int64_t whole_part_of_numeric(struct span bytes)
{
	uint64_t value = 0;

	if (bytes.size < NUMERIC_HEADER_SIZE)
		return 0;
	for (int64_t digit = 0; digit <= signed_big_endian(bytes.data + 2, 2); digit++) {
		size_t offset = NUMERIC_HEADER_SIZE + 2 * (size_t)digit;

		value *= NUMERIC_BASE;
		if (offset + 2 <= bytes.size)
			value += (uint64_t)signed_big_endian(bytes.data + offset, 2);
	}
	return (int64_t)(bytes.data[4] ? -value : value);
}

static struct error *read_value(const PGresult *result, int row, int column,
				struct sql_value *value)
{
	const char *text = PQgetvalue(result, row, column);
	struct span bytes = { (const uint8_t *)text, (size_t)PQgetlength(result, row, column) };

	*value = SQL_NULL;
	if (PQgetisnull(result, row, column))
		return NULL;
	switch (PQftype(result, column)) {
	case TYPE_BOOL:
	case TYPE_INT2:
	case TYPE_INT4:
	case TYPE_INT8:
		*value = SQL_INT(signed_big_endian(bytes.data, bytes.size));
		return NULL;
	case TYPE_NUMERIC:
		*value = SQL_INT(whole_part_of_numeric(bytes));
		return NULL;
	case TYPE_NAME:
	case TYPE_TEXT:
	case TYPE_VARCHAR:
		*value = SQL_TEXT(text);
		return NULL;
	case TYPE_BYTEA:
		*value = SQL_BLOB(bytes);
		return NULL;
	default:
		return error_new(ERROR_FAILED, "catalog: the column %s has the unknown type %u",
				 PQfname(result, column), PQftype(result, column));
	}
}

struct error *postgres_rows_visit(const PGresult *result, sql_row_handler *handler, void *context)
{
	struct sql_value values[SQL_COLUMNS_MAX];
	int columns = PQnfields(result);

	g_assert(columns <= SQL_COLUMNS_MAX);
	for (int row = 0; row < PQntuples(result); row++) {
		for (int column = 0; column < columns; column++)
			TRY(read_value(result, row, column, &values[column]));
		TRY(handler(context, values));
	}
	return NULL;
}
