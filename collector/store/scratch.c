#include "collector/store/scratch.h"

#include <fcntl.h>

#include "collector/store/store_private.h"
#include "shared/files.h"

enum {
	GROWTH_PAGES = 16
};

struct scratch_file {
	Store *store;
	GMutex lock; /* taken after the store's scratch_lock, and before the ledger's */
	int fd;      /* or -1 */
	/*
	 * A page's handle is its index, with the number of times that the file was emptied above.
	 */
	uint32_t generation;
	uint32_t reserved_pages;
	GArray *free_pages; /* uint32_t */
};

ScratchFile *scratch_file_new(Store *store)
{
	ScratchFile *file = g_new0(ScratchFile, 1);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->scratch_lock);

	file->store = store;
	file->fd = -1;
	file->free_pages = g_array_new(false, false, sizeof(uint32_t));
	g_mutex_init(&file->lock);
	store->scratch_files = g_list_prepend(store->scratch_files, file);
	return file;
}

static void empty(ScratchFile *file)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&file->lock);

	fd_close(file->fd);
	file->fd = -1;
	space_release_scratch(file->store, (int64_t)file->reserved_pages * SCRATCH_PAGE_SIZE);
	file->reserved_pages = 0;
	file->generation++;
	g_array_set_size(file->free_pages, 0);
}

void scratch_files_empty(Store *store)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->scratch_lock);

	for (const GList *link = store->scratch_files; link; link = link->next)
		empty(link->data);
}

void scratch_file_free(ScratchFile *file)
{
	if (!file)
		return;
	g_mutex_lock(&file->store->scratch_lock);
	file->store->scratch_files = g_list_remove(file->store->scratch_files, file);
	g_mutex_unlock(&file->store->scratch_lock);
	empty(file);
	g_array_unref(file->free_pages);
	g_mutex_clear(&file->lock);
	g_free(file);
}

static bool grow(ScratchFile *file)
{
	g_autoptr(Error) err =
		file->fd < 0 ? file_create_scratch(file->store->options.directory, &file->fd)
			     : NULL;

	if (err || file->reserved_pages > UINT32_MAX - GROWTH_PAGES ||
	    !space_reserve_scratch(file->store, (int64_t)GROWTH_PAGES * SCRATCH_PAGE_SIZE))
		return false;
	file->reserved_pages += GROWTH_PAGES;
	for (uint32_t i = 1; i <= GROWTH_PAGES; i++)
		g_array_append_vals(file->free_pages, &(uint32_t){ file->reserved_pages - i }, 1);
	return true;
}

static off_t position_of(uint64_t page)
{
	return (off_t)(uint32_t)page * SCRATCH_PAGE_SIZE;
}

bool scratch_file_put(ScratchFile *file, struct span bytes, uint64_t *page)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&file->lock);
	GArray *free_pages = file->free_pages;

	if (free_pages->len == 0 && !grow(file))
		return false;
	*page = (uint64_t)file->generation << 32 |
		g_array_index(free_pages, uint32_t, free_pages->len - 1);
	if (pwrite(file->fd, bytes.data, bytes.size, position_of(*page)) != (ssize_t)bytes.size)
		return false;
	g_array_set_size(free_pages, free_pages->len - 1);
	return true;
}

bool scratch_file_read(ScratchFile *file, uint64_t page, size_t offset, void *out, size_t size)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&file->lock);

	return page >> 32 == file->generation &&
	       pread(file->fd, out, size, position_of(page) + (off_t)offset) == (ssize_t)size;
}

void scratch_file_prefetch(ScratchFile *file, uint64_t page)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&file->lock);

	if (page >> 32 == file->generation)
		(void)posix_fadvise(file->fd, position_of(page), SCRATCH_PAGE_SIZE,
				    POSIX_FADV_WILLNEED);
}

void scratch_file_release(ScratchFile *file, uint64_t page)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&file->lock);

	if (page >> 32 == file->generation)
		g_array_append_vals(file->free_pages, &(uint32_t){ (uint32_t)page }, 1);
}
