/*
 * A copy of a data directory that is in use. Objects never change, but compaction removes them, so
 * a copy of the catalog may name some that are gone by the time they are read. Each round takes a
 * new snapshot and copies what the rounds before it did not, until one finds all its objects.
 */
#include <errno.h>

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

/* The shortest-lived come first. The copy has its objects beside it, wherever the source's are. */
static struct error *list_objects(const char *snapshot_path, GPtrArray *names)
{
	g_autoptr(Catalog) snapshot = NULL;
	TRY(catalog_open_sqlite_at(snapshot_path, SCHEMA_VERSION_FIRST, &snapshot));
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(snapshot, TRANSACTION_WRITE, &transaction));
	TRY(transaction_run(transaction, "DELETE FROM pairing", SQL_NO_ARGS, NULL, NULL));
	TRY(transaction_run(transaction, "SELECT name FROM objects ORDER BY level", SQL_NO_ARGS,
			    sql_take_text, names));
	TRY(transaction_run(transaction, "SELECT object FROM symbol_files", SQL_NO_ARGS,
			    sql_take_text, names));
	return transaction_commit(transaction);
}

struct held_object {
	const char *name;
	int fd;
};

static void held_object_clear(void *held)
{
	fd_close(((struct held_object *)held)->fd);
}

/* An open object stays readable after it is removed. */
static struct error *hold(struct backup *backup, const char *name, GArray *held)
{
	struct held_object object = { name, -1 };
	g_autoptr(Error) err = objects_open(backup->source->objects, name, &object.fd);
	if (!err) {
		g_array_append_val(held, object);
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

static struct error *copy_held(struct backup *backup, GArray *held)
{
	for (unsigned i = 0; i < held->len; i++) {
		const struct held_object *object = &g_array_index(held, struct held_object, i);
		TRY(objects_put_file(backup->target, object->name, object->fd));
		g_hash_table_add(backup->done, g_strdup(object->name));
	}
	g_array_set_size(held, 0);
	return NULL;
}

static struct error *copy_round(struct backup *backup)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	unlink(backup->snapshot_path);
	TRY(catalog_copy(backup->source->catalog, backup->snapshot_path));
	TRY(list_objects(backup->snapshot_path, names));

	g_autoptr(GArray) held = g_array_new(false, false, sizeof(struct held_object));
	g_array_set_clear_func(held, held_object_clear);
	backup->complete = true;
	for (unsigned i = 0; i < names->len; i++) {
		if (!g_hash_table_contains(backup->done, names->pdata[i]))
			TRY(hold(backup, names->pdata[i], held));
		if (held->len >= backup->open_max)
			TRY(copy_held(backup, held));
	}
	return copy_held(backup, held);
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

struct error *collector_backup(const CollectorSettings *settings)
{
	const char *path = settings->backup_path;
	g_autoptr(DataDirectory) source = NULL;
	TRY(data_directory_open(settings->data, DATA_SHARED, &settings->remote, &source));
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
