#include "agent/symbols/mapped_files.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "shared/files.h"

#define HOLD_US (2 * G_TIME_SPAN_SECOND)

enum {
	FILES_MAX = 1024
};

struct mapped_file {
	int fd;
	int64_t used_us;
};

struct mapped_files {
	GHashTable *held; /* by key_of() */
	unsigned room;
};

/* While the file is open, no other gets its numbers. But btrfs repeats them in each subvolume. */
static char *key_of(const struct mmap_record *mmap)
{
	return g_strdup_printf("%u:%u %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT " %s", mmap->major,
			       mmap->minor, mmap->inode, mmap->inode_generation, mmap->path);
}

static void mapped_file_free(void *file)
{
	close(((struct mapped_file *)file)->fd);
	g_free(file);
}

MappedFiles *mapped_files_new(void)
{
	struct rlimit limit = { 0 };
	getrlimit(RLIMIT_NOFILE, &limit);
	MappedFiles *files = g_new(MappedFiles, 1);
	files->held = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, mapped_file_free);
	files->room = MIN(limit.rlim_cur / 16, FILES_MAX);
	return files;
}

void mapped_files_free(MappedFiles *files)
{
	g_hash_table_unref(files->held);
	g_free(files);
}

int mapped_files_find(MappedFiles *files, const struct mmap_record *mmap)
{
	g_autofree char *key = key_of(mmap);
	struct mapped_file *file = g_hash_table_lookup(files->held, key);
	if (!file)
		return -1;
	file->used_us = g_get_monotonic_time();
	return file->fd;
}

void mapped_files_add(MappedFiles *files, const struct mmap_record *mmap, int fd)
{
	if (g_hash_table_size(files->held) >= files->room)
		return;
	struct mapped_file file = { fcntl(fd, F_DUPFD_CLOEXEC, 0), g_get_monotonic_time() };
	if (file.fd >= 0)
		g_hash_table_insert(files->held, key_of(mmap), g_memdup2(&file, sizeof(file)));
}

static gboolean is_older(void *key, void *file, void *time_us)
{
	return ((struct mapped_file *)file)->used_us < *(int64_t *)time_us;
}

bool mapped_files_sweep(MappedFiles *files)
{
	int64_t oldest_us = g_get_monotonic_time() - HOLD_US;
	g_hash_table_foreach_remove(files->held, is_older, &oldest_us);
	return g_hash_table_size(files->held) > 0;
}
