#include "collector/store/catalog_pairing.h"

#include "collector/catalog/pairing.h"
#include "shared/files.h"

#define MARKER_FOLDER "catalog"
#define MARKER_TEXT                                                                                \
	"perfleet: the objects beside this folder belong to the catalog of this identity\n"

static struct error *read_pairing(Catalog *catalog, struct catalog_pairing *pairing)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	return catalog_get_pairing(transaction, pairing);
}

static struct error *refuse_as_foreign(void *context, const char *name, uint64_t size,
				       int64_t written_ns)
{
	return error_new(
		ERROR_CONFLICT,
		"the objects belong to another catalog; give the --catalog (or --data) that"
		" they were stored with, or --objects with an empty prefix");
}

struct marker_search {
	const char *name;
	bool found, found_other;
};

static struct error *compare_marker(void *context, const char *name, uint64_t size,
				    int64_t written_ns)
{
	struct marker_search *search = context;

	if (g_str_equal(name, search->name))
		search->found = true;
	else if (!g_str_has_suffix(name, TEMPORARY_SUFFIX))
		search->found_other = true;
	return NULL;
}

static char *marker_name(const struct catalog_pairing *pairing)
{
	return g_strconcat(MARKER_FOLDER "/", pairing->identity, NULL);
}

/* Fails if the objects have the marker of another catalog. */
static struct error *find_marker(Objects *objects, const char *name, bool *found)
{
	struct marker_search search = { name };

	TRY(objects_list(objects, MARKER_FOLDER, compare_marker, &search));
	*found = search.found;
	return search.found_other ? refuse_as_foreign(NULL, NULL, 0, 0) : NULL;
}

static struct error *refuse_as_elsewhere(void)
{
	return error_new(ERROR_CONFLICT,
			 "this catalog's objects are elsewhere; give the --objects that it was used"
			 " with, or move a data directory with --migrate");
}

/* The identity is committed before its marker is written, so a crash between them does no harm. */
static struct error *give_identity(Catalog *catalog)
{
	g_autoptr(Transaction) transaction = NULL;
	g_autofree char *identity = g_uuid_string_random();
	struct catalog_pairing pairing;
	bool used;

	TRY(transaction_begin(catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_get_pairing(transaction, &pairing));
	if (*pairing.identity)
		return NULL;
	TRY(catalog_has_any_object(transaction, &used));
	if (used)
		return refuse_as_elsewhere();
	TRY(catalog_begin_pairing(transaction, identity));
	return transaction_commit(transaction);
}

static struct error *write_marker(Catalog *catalog, Objects *objects)
{
	const struct span text = { (const uint8_t *)MARKER_TEXT, strlen(MARKER_TEXT) };
	g_autoptr(Transaction) transaction = NULL;
	struct catalog_pairing pairing;
	bool found;

	TRY(transaction_begin(catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_get_pairing(transaction, &pairing));
	if (pairing.has_marker)
		return NULL;

	g_autofree char *marker = marker_name(&pairing);
	TRY(find_marker(objects, marker, &found));
	TRY(objects_list_data(objects, refuse_as_foreign, NULL));
	TRY(objects_put(objects, marker, &text, 1));
	TRY(catalog_finish_pairing(transaction));
	return transaction_commit(transaction);
}

struct error *pairing_check(Catalog *catalog, Objects *objects, bool create)
{
	struct catalog_pairing pairing = { 0 };
	bool found = false;

	TRY(read_pairing(catalog, &pairing));
	if (create && !pairing.has_marker) {
		TRY(give_identity(catalog));
		TRY(write_marker(catalog, objects));
		TRY(read_pairing(catalog, &pairing));
	}

	g_autofree char *marker = marker_name(&pairing);
	TRY(find_marker(objects, marker, &found));
	return found ? NULL : refuse_as_elsewhere();
}

struct error *pairing_check_none(Catalog *catalog)
{
	struct catalog_pairing pairing = { 0 };

	TRY(read_pairing(catalog, &pairing));
	return pairing.has_marker ? refuse_as_elsewhere() : NULL;
}
