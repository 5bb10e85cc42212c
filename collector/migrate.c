/*
 * Copies a data directory to PostgreSQL and S3. The objects go first, and then the whole catalog in
 * one commit: until that, the target is empty, and the command can be run again.
 */
#include <sys/stat.h>

#include "collector/commands.h"
#include "collector/store/data_directory.h"
#include "collector/store/inventory.h"
#include "collector/store/lease.h"
#include "collector/store/pairing.h"
#include "collector/store/postgres/transfer.h"
#include "shared/files.h"
#include "shared/log.h"

enum {
	PROGRESS_INTERVAL_US = 10 * G_USEC_PER_SEC
};

static struct error *begin_on_empty(Catalog *target, Transaction **transaction)
{
	int64_t used = 0;

	TRY(transaction_begin(target, TRANSACTION_WRITE, transaction));
	TRY(transaction_get(*transaction,
			    "SELECT 1 FROM hosts UNION ALL SELECT 1 FROM symbol_files LIMIT 1",
			    SQL_NO_ARGS, &used));
	return used ? error_new(ERROR_CONFLICT,
				"the database of --catalog holds data already; name an empty one")
		    : NULL;
}

/* A collector there would take the objects for strays while they are being copied. */
static struct error *claim_target(Catalog *target)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t running = 0;

	TRY(begin_on_empty(target, &transaction));
	TRY(transaction_get(transaction, "SELECT 1 FROM leases WHERE renewed >= $1",
			    SQL_ARGS(SQL_INT(catalog_now(target, NULL) - LEASE_SILENCE_NS)),
			    &running));
	if (running)
		return error_new(ERROR_CONFLICT,
				 "a collector is using --catalog; stop it until the move is done");
	TRY(transaction_run(transaction, "DELETE FROM strays", SQL_NO_ARGS, NULL, NULL));
	return transaction_commit(transaction);
}

static struct error *note_present(void *sizes, const char *name, uint64_t size, int64_t written_ns)
{
	g_hash_table_insert(sizes, g_strdup(name), GSIZE_TO_POINTER(size));
	return NULL;
}

/* Some stores keep the part of an object that an interrupted run had sent. */
static bool is_there_whole(GHashTable *present, const char *name, int fd)
{
	struct stat file;
	void *size = NULL;

	return g_hash_table_lookup_extended(present, name, NULL, &size) && fstat(fd, &file) == 0 &&
	       GPOINTER_TO_SIZE(size) == (size_t)file.st_size;
}

static struct error *copy_object(Objects *source, Objects *target, GHashTable *present,
				 const char *name)
{
	g_auto(Fd) fd = -1;
	g_autoptr(Error) err = objects_open(source, name, &fd);

	if (!err)
		return is_there_whole(present, name, fd) ? NULL
							 : objects_put_file(target, name, fd);
	if (err->code != ERROR_NOT_FOUND)
		return g_steal_pointer(&err);
	log_warning("%s is missing from the source; answers will go on naming it as damaged", name);
	return NULL;
}

static struct error *copy_objects(DataDirectory *source, Objects *target)
{
	g_autoptr(GHashTable) present =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(Transaction) transaction = NULL;
	int64_t told_us = g_get_monotonic_time();

	TRY(inventory_list_stored(target, note_present, present));
	TRY(transaction_begin(source->catalog, TRANSACTION_READ, &transaction));
	TRY(transaction_run(transaction, SELECT_NAMES_IN_USE, SQL_NO_ARGS, sql_take_text, names));
	for (unsigned i = 0; i < names->len; i++) {
		TRY(copy_object(source->objects, target, present, names->pdata[i]));
		if (g_get_monotonic_time() - told_us > PROGRESS_INTERVAL_US) {
			log_info("copied %u of %u objects", i + 1, names->len);
			told_us = g_get_monotonic_time();
		}
	}
	return NULL;
}

static struct error *copy_catalog(Catalog *source, Catalog *target)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t swept = 0;

	TRY(begin_on_empty(target, &transaction));
	TRY(transaction_get(transaction, "SELECT 1 FROM strays WHERE condemned = 1 LIMIT 1",
			    SQL_NO_ARGS, &swept));
	if (swept)
		return error_new(ERROR_CONFLICT, "a collector has swept objects away meanwhile;"
						 " stop it, and run this again");
	TRY(postgres_load(transaction, source));
	return transaction_commit(transaction);
}

struct error *collector_migrate(const CollectorSettings *settings)
{
	g_autoptr(DataDirectory) source = NULL;
	g_autoptr(Catalog) catalog = NULL;
	g_autoptr(Objects) objects = NULL;

	TRY(data_directory_open(settings->data, DATA_UPGRADE, NULL, &source));
	TRY(catalog_verify(source->catalog));
	TRY(data_directory_open_s3(settings->data, DATA_SHARED, settings->remote.s3, &objects));
	TRY(catalog_open_postgres(settings->remote.catalog_url, true, &catalog));
	TRY(claim_target(catalog));
	TRY(pairing_check(catalog, objects, true));
	TRY(copy_objects(source, objects));
	TRY(copy_catalog(source->catalog, catalog));
	printf("copied %s to the catalog and %s\n", settings->data, settings->remote.s3.url);
	return NULL;
}
