/*
 * Copies a data directory to PostgreSQL and S3, for --migrate. The objects go first, and then the
 * whole catalog in one commit: until that, the target is empty, and the command can be run again.
 */
#include <sys/stat.h>

#include "collector/catalog/leases.h"
#include "collector/catalog/orphans.h"
#include "collector/commands.h"
#include "collector/store/catalog_pairing.h"
#include "collector/store/data_directory.h"
#include "collector/store/lease.h"
#include "shared/files.h"
#include "shared/log.h"

enum {
	PROGRESS_INTERVAL_US = 10 * G_USEC_PER_SEC
};

static struct error *begin_on_empty(Catalog *target, Transaction **transaction)
{
	bool used;

	TRY(transaction_begin(target, TRANSACTION_WRITE, transaction));
	TRY(catalog_has_data(*transaction, &used));
	return used ? error_new(ERROR_CONFLICT,
				"the database of --catalog holds data already; name an empty one")
		    : NULL;
}

/* A collector there would take the objects for orphans while they are being copied. */
static struct error *prepare_target(Catalog *target)
{
	g_autoptr(Transaction) transaction = NULL;
	bool running;

	TRY(begin_on_empty(target, &transaction));
	TRY(catalog_has_live_lease(transaction, catalog_now(target, NULL) - LEASE_SILENCE_NS,
				   &running));
	if (running)
		return error_new(ERROR_CONFLICT,
				 "a collector is using --catalog; stop it until the move is done");
	TRY(catalog_clear_orphans(transaction));
	return transaction_commit(transaction);
}

static struct error *add_size(void *sizes, const char *name, uint64_t size, int64_t written_ns)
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
	int64_t logged_us = g_get_monotonic_time();

	TRY(objects_list_data(target, add_size, present));
	TRY(transaction_begin(source->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_object_names(transaction, names));
	for (unsigned i = 0; i < names->len; i++) {
		TRY(copy_object(source->objects, target, present, names->pdata[i]));
		if (g_get_monotonic_time() - logged_us > PROGRESS_INTERVAL_US) {
			log_info("copied %u of %u objects", i + 1, names->len);
			logged_us = g_get_monotonic_time();
		}
	}
	return NULL;
}

static struct error *copy_catalog(Catalog *source, Catalog *target)
{
	g_autoptr(Transaction) transaction = NULL;
	bool swept;

	TRY(begin_on_empty(target, &transaction));
	TRY(catalog_has_marked_orphan(transaction, &swept));
	if (swept)
		return error_new(ERROR_CONFLICT, "a collector has swept objects away meanwhile;"
						 " stop it, and run this again");
	TRY(catalog_copy_from_sqlite(transaction, source));
	return transaction_commit(transaction);
}

struct error *command_copy_to_remote(const CollectorSettings *settings)
{
	g_autoptr(DataDirectory) source = NULL;
	g_autoptr(Catalog) catalog = NULL;
	g_autoptr(Objects) objects = NULL;

	TRY(data_directory_open(settings->data, DATA_MIGRATE_SCHEMA, NULL, &source));
	TRY(catalog_verify(source->catalog));
	TRY(data_directory_open_s3(settings->data, DATA_READ, settings->remote.s3, &objects));
	TRY(catalog_open_postgres(settings->remote.catalog_url, true, &catalog));
	TRY(prepare_target(catalog));
	TRY(pairing_check(catalog, objects, true));
	TRY(copy_objects(source, objects));
	TRY(copy_catalog(source->catalog, catalog));
	printf("copied %s to the catalog and %s\n", settings->data, settings->remote.s3.url);
	return NULL;
}
