#include "collector/store/pairing.h"

#include "collector/store/inventory.h"
#include "shared/files.h"

#define MARK_FOLDER "catalog"
#define MARK_TEXT                                                                                  \
	"perfleet: the objects beside this folder belong to the catalog of this identity\n"

struct pairing {
	char mark[64]; /* the object's name; empty if the catalog has no identity yet */
	bool marked;
	bool found, found_other; /* among the objects */
};

static struct error *take_pairing(void *context, const struct sql_value *row)
{
	struct pairing *pairing = context;

	g_snprintf(pairing->mark, sizeof(pairing->mark), MARK_FOLDER "/%s", row[0].text);
	pairing->marked = row[1].integer;
	return NULL;
}

static struct error *begin_with_pairing(Catalog *catalog, enum transaction_kind kind,
					Transaction **transaction, struct pairing *pairing)
{
	TRY(transaction_begin(catalog, kind, transaction));
	return transaction_run(*transaction, "SELECT identity, marked FROM pairing", SQL_NO_ARGS,
			       take_pairing, pairing);
}

static struct error *read_pairing(Catalog *catalog, struct pairing *pairing)
{
	g_autoptr(Transaction) transaction = NULL;

	return begin_with_pairing(catalog, TRANSACTION_READ, &transaction, pairing);
}

static struct error *compare_mark(void *context, const char *name, uint64_t size,
				  int64_t written_ns)
{
	struct pairing *pairing = context;

	if (g_str_equal(name, pairing->mark))
		pairing->found = true;
	else if (!g_str_has_suffix(name, TEMPORARY_SUFFIX))
		pairing->found_other = true;
	return NULL;
}

static struct error *refuse_as_foreign(void *context, const char *name, uint64_t size,
				       int64_t written_ns)
{
	return error_new(
		ERROR_CONFLICT,
		"the objects belong to another catalog; give the --catalog (or --data) that"
		" they were stored with, or --objects with an empty prefix");
}

static struct error *refuse_as_elsewhere(void)
{
	return error_new(ERROR_CONFLICT,
			 "this catalog's objects are elsewhere; give the --objects that it was used"
			 " with, or move a data directory with --migrate");
}

/* It is committed before its mark is written, so that a crash between them does no harm. */
static struct error *give_identity(Catalog *catalog)
{
	g_autoptr(Transaction) transaction = NULL;
	g_autofree char *identity = g_uuid_string_random();
	struct pairing pairing = { 0 };
	int64_t used = 0;

	TRY(begin_with_pairing(catalog, TRANSACTION_WRITE, &transaction, &pairing));
	if (*pairing.mark)
		return NULL;
	TRY(transaction_get(transaction, "SELECT 1 FROM (" SELECT_NAMES_IN_USE ") AS used LIMIT 1",
			    SQL_NO_ARGS, &used));
	if (used)
		return refuse_as_elsewhere();
	TRY(transaction_run(transaction, "INSERT INTO pairing (identity, marked) VALUES ($1, 0)",
			    SQL_ARGS(SQL_TEXT(identity)), NULL, NULL));
	return transaction_commit(transaction);
}

static struct error *write_mark(Catalog *catalog, Objects *objects)
{
	const struct span text = { (const uint8_t *)MARK_TEXT, strlen(MARK_TEXT) };
	g_autoptr(Transaction) transaction = NULL;
	struct pairing pairing = { 0 };

	TRY(begin_with_pairing(catalog, TRANSACTION_WRITE, &transaction, &pairing));
	if (pairing.marked)
		return NULL;
	TRY(objects_list(objects, MARK_FOLDER, compare_mark, &pairing));
	if (pairing.found_other)
		return refuse_as_foreign(NULL, NULL, 0, 0);
	TRY(inventory_list_stored(objects, refuse_as_foreign, NULL));
	TRY(objects_put(objects, pairing.mark, &text, 1));
	TRY(transaction_run(transaction, "UPDATE pairing SET marked = 1", SQL_NO_ARGS, NULL, NULL));
	return transaction_commit(transaction);
}

struct error *pairing_check(Catalog *catalog, Objects *objects, bool make)
{
	struct pairing pairing = { 0 };

	TRY(read_pairing(catalog, &pairing));
	if (make && !pairing.marked) {
		TRY(give_identity(catalog));
		TRY(write_mark(catalog, objects));
		TRY(read_pairing(catalog, &pairing));
	}
	TRY(objects_list(objects, MARK_FOLDER, compare_mark, &pairing));
	if (pairing.found_other)
		return refuse_as_foreign(NULL, NULL, 0, 0);
	return pairing.found ? NULL : refuse_as_elsewhere();
}

struct error *pairing_check_none(Catalog *catalog)
{
	struct pairing pairing = { 0 };

	TRY(read_pairing(catalog, &pairing));
	return pairing.marked ? refuse_as_elsewhere() : NULL;
}
