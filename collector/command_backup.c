/*
 * Copies a data directory that is in use. Objects never change, but compaction removes them, so
 * a copy of the catalog may name some that are gone by the time they are read. Each round takes a
 * new snapshot and copies what the rounds before it did not, until one finds all its objects.
 */
#include <errno.h>

#include "collector/catalog/objects.h"
#include "collector/catalog/pairing.h"
#include "collector/commands.h"
#include "collector/store/data_directory.h"
#include "shared/files.h"
#include "shared/log.h"

enum {
	ROUNDS_MAX = 20
};

struct backup {
	DataDirectory *source;
	Objects *target;
	char *snapshot_path;
	unsigned open_max;
	GHashTable *done;     /* names */
	GHashTable *vanished; /* names that a round did not find */
	unsigned lost;        /* objects that two rounds did not find: they are not coming back */
	bool complete;
};

/*
 * Packs come first, as they are the first to go. The copy loses its pairing, because its objects
 * lie beside it.
 */
static struct error *prepare_snapshot(const char *snapshot_path, GPtrArray *names)
{
	g_autoptr(Catalog) snapshot = NULL;
	TRY(catalog_open_sqlite_unmigrated(snapshot_path, &snapshot));
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(snapshot, TRANSACTION_WRITE, &transaction));
	TRY(catalog_delete_pairing(transaction));
	TRY(catalog_list_object_names(transaction, names));
	return transaction_commit(transaction);
}

struct open_object {
	const char *name;
	int fd;
};

static void open_object_clear(void *opened)
{
	fd_close(((struct open_object *)opened)->fd);
}

/* An open object stays readable after it is removed. */
static struct error *open_source(struct backup *backup, const char *name, GArray *opened)
{
	struct open_object object = { name, -1 };
	g_autoptr(Error) err = objects_open(backup->source->objects, name, &object.fd);
	if (!err) {
		g_array_append_val(opened, object);
	} else if (err->code != ERROR_NOT_FOUND) {
		return g_steal_pointer(&err);
	} else if (g_hash_table_add(backup->vanished, g_strdup(name))) {
		backup->complete = false;
	} else {
		log_warning("%s is missing from the source", name);
		g_hash_table_add(backup->done, g_strdup(name));
		backup->lost++;
	}
	return NULL;
}

static struct error *copy_opened(struct backup *backup, GArray *opened)
{
	for (unsigned i = 0; i < opened->len; i++) {
		const struct open_object *object = &g_array_index(opened, struct open_object, i);
		TRY(objects_put_file(backup->target, object->name, object->fd));
		g_hash_table_add(backup->done, g_strdup(object->name));
	}
	g_array_set_size(opened, 0);
	return NULL;
}

static struct error *copy_round(struct backup *backup)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	unlink(backup->snapshot_path);
	TRY(catalog_copy_to_file(backup->source->catalog, backup->snapshot_path));
	TRY(prepare_snapshot(backup->snapshot_path, names));

	g_autoptr(GArray) opened = g_array_new(false, false, sizeof(struct open_object));
	g_array_set_clear_func(opened, open_object_clear);
	backup->complete = true;
	for (unsigned i = 0; i < names->len; i++) {
		if (!g_hash_table_contains(backup->done, names->pdata[i]))
			TRY(open_source(backup, names->pdata[i], opened));
		if (opened->len >= backup->open_max)
			TRY(copy_opened(backup, opened));
	}
	return copy_opened(backup, opened);
}

static struct error *copy_until_complete(struct backup *backup)
{
	for (int round = 0; round < ROUNDS_MAX; round++) {
		TRY(copy_round(backup));
		if (backup->complete)
			return NULL;
	}
	return error_new(ERROR_UNAVAILABLE, "the data changes faster than it can be copied;"
					    " use a faster disk, or stop the collector");
}

struct error *command_backup(const CollectorSettings *settings)
{
	const char *path = settings->backup_path;
	g_autoptr(DataDirectory) source = NULL;
	TRY(data_directory_open(settings->data, DATA_READ, &settings->remote, &source));
	g_autoptr(Objects) target = NULL;
	TRY(data_directory_begin_copy(path, &target));

	g_autofree char *catalog_path = g_build_filename(path, CATALOG_FILE, NULL);
	g_autofree char *snapshot_path = g_strconcat(catalog_path, TEMPORARY_SUFFIX, NULL);
	g_autoptr(GHashTable) done = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GHashTable) vanished = g_hash_table_new_similar(done);
	/* An open object of S3 takes room on the local disk. */
	uint64_t open_max = settings->remote.s3.url ? 1 : descriptor_limit_raise() / 2;
	struct backup backup = {
		source, target, snapshot_path, (unsigned)open_max, done, vanished
	};
	TRY(copy_until_complete(&backup));

	/* Until now the copy had no catalog, so nothing could take it for a whole one. */
	if (rename(snapshot_path, catalog_path) < 0)
		return error_errno(errno, "renaming %s", snapshot_path);
	TRY(directory_sync(path));
	if (backup.lost)
		return error_new(ERROR_DAMAGED, "%s holds all but the %u missing objects", path,
				 backup.lost);
	printf("copied %s to %s\n", settings->data, path);
	return NULL;
}
