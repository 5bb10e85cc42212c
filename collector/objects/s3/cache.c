#include "collector/objects/s3/cache_private.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/sendfile.h>

#include "collector/objects/backend.h"
#include "collector/objects/disk_space.h"
#include "shared/files.h"

#define FILE_SUFFIX ".object"
#define OBJECT_MAX (UINT64_C(1) << 40)

enum {
	PAGE = 1 << 20,
	PAGES_PER_FETCH = 8,
	ENTRIES_MAX = 65536, /* bounds the memory that many small objects take */
};

enum page_state {
	PAGE_ABSENT,
	PAGE_LOADING,
	PAGE_PRESENT,
};

/* The cache's lock guards an entry, but its users may read size and fd without it. */
struct entry {
	char *name;
	char *path;
	uint64_t size;
	uint64_t charged;
	uint8_t *pages; /* enum page_state */
	int fd;         /* while it has users */
	unsigned users;
	bool forgotten; /* out of the table, and freed by its last user */
	GList idle;     /* its link in the cache's queue while it has no users */
};

struct cache {
	struct cache_options options;
	GMutex lock;
	GCond loaded;
	GHashTable *entries; /* by name */
	GQueue idle;         /* the least recently used first */
	uint64_t charged, idle_charged;
	uint64_t hits, misses;
};

struct cached_file {
	ObjectFile base;
	Cache *cache;
	char *name;
	struct entry *entry; /* NULL if no file could be made */
};

static uint64_t pages_in(uint64_t size)
{
	return (size + PAGE - 1) / PAGE;
}

static uint64_t on_disk(uint64_t size)
{
	return (size + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
}

static void entry_free(Cache *cache, struct entry *entry)
{
	cache->charged -= entry->charged;
	unlink(entry->path);
	g_free(entry->name);
	g_free(entry->path);
	g_free(entry->pages);
	g_free(entry);
}

static void leave_idle(Cache *cache, struct entry *entry)
{
	g_queue_unlink(&cache->idle, &entry->idle);
	cache->idle_charged -= entry->charged;
}

static void entry_drop(Cache *cache, struct entry *entry)
{
	g_hash_table_remove(cache->entries, entry->name);
	entry->forgotten = true;
	if (entry->users)
		return;
	leave_idle(cache, entry);
	entry_free(cache, entry);
}

/* On a small disk the cache leaves the reserve, and half of the rest for temporary files. */
static uint64_t capacity(const Cache *cache)
{
	struct disk_space disk = disk_space_of(cache->options.directory);
	int64_t room = disk.available - disk.reserve + (int64_t)cache->charged;
	return MIN(cache->options.max_bytes, (uint64_t)MAX(0, room / 2));
}

/* Drops nothing unless that makes enough room. */
static bool charge(Cache *cache, struct entry *entry, uint64_t size)
{
	uint64_t max_bytes = capacity(cache);
	if (cache->charged - cache->idle_charged + size > max_bytes)
		return false;
	while (cache->charged + size > max_bytes)
		entry_drop(cache, g_queue_peek_head(&cache->idle));
	cache->charged += size;
	entry->charged += size;
	return true;
}

/* NULL if it is not there, or if somebody has removed its file. */
static struct entry *entry_use(Cache *cache, const char *name)
{
	struct entry *entry = g_hash_table_lookup(cache->entries, name);
	if (entry && !entry->users) {
		entry->fd = open(entry->path, O_RDWR | O_CLOEXEC);
		if (entry->fd < 0) {
			entry_drop(cache, entry);
			return NULL;
		}
		leave_idle(cache, entry);
	}
	if (entry)
		entry->users++;
	return entry;
}

static struct entry *entry_find(Cache *cache, const char *name)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->lock);
	return entry_use(cache, name);
}

static int file_create(const Cache *cache, char **path)
{
	*path = g_build_filename(cache->options.directory, "XXXXXX" FILE_SUFFIX, NULL);
	return g_mkstemp_full(*path, O_RDWR | O_CLOEXEC, 0600);
}

static struct entry *entry_find_or_create(Cache *cache, const char *name, uint64_t size)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->lock);
	struct entry *entry = entry_use(cache, name);
	if (entry || !cache->options.max_bytes)
		return entry;
	g_autofree char *path = NULL;
	int fd = file_create(cache, &path);
	if (fd < 0)
		return NULL;
	if (cache->idle.length >= ENTRIES_MAX)
		entry_drop(cache, g_queue_peek_head(&cache->idle));
	entry = g_new(struct entry, 1);
	*entry = (struct entry){
		.name = g_strdup(name),
		.path = g_steal_pointer(&path),
		.size = size,
		.pages = g_malloc0(pages_in(size)),
		.fd = fd,
		.users = 1,
		.idle.data = entry,
	};
	g_hash_table_insert(cache->entries, entry->name, entry);
	return entry;
}

static void entry_release(Cache *cache, struct entry *entry)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->lock);
	if (!entry || --entry->users)
		return;
	close(entry->fd);
	if (entry->forgotten) {
		entry_free(cache, entry);
		return;
	}
	g_queue_push_tail_link(&cache->idle, &entry->idle);
	cache->idle_charged += entry->charged;
	if (!entry->charged)
		entry_drop(cache, entry);
}

/* Pages that one thread is to fill. */
struct page_range {
	uint64_t position, size;
};

/* With the lock held: takes the absent pages from first on, before end. False without room. */
static bool begin_loading(Cache *cache, struct entry *entry, uint64_t first, uint64_t end,
			  struct page_range *range)
{
	uint64_t next = first;
	while (next < end && entry->pages[next] == PAGE_ABSENT)
		next++;
	*range = (struct page_range){ first * PAGE, MIN(next * PAGE, entry->size) - first * PAGE };
	if (next == first || !charge(cache, entry, on_disk(range->size)))
		return false;
	memset(entry->pages + first, PAGE_LOADING, next - first);
	return true;
}

static void end_loading(Cache *cache, struct entry *entry, struct page_range range, bool filled)
{
	if (!filled)
		(void)fallocate(entry->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				(off_t)range.position, (off_t)on_disk(range.size));
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->lock);
	memset(entry->pages + range.position / PAGE, filled ? PAGE_PRESENT : PAGE_ABSENT,
	       pages_in(range.size));
	if (!filled) {
		entry->charged -= on_disk(range.size);
		cache->charged -= on_disk(range.size);
	}
	g_cond_broadcast(&cache->loaded);
}

/* Takes the pages that hold an object's first size bytes: all of them, or none. */
static bool begin_loading_start(Cache *cache, struct entry *entry, uint64_t size,
				struct page_range *range)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->lock);
	return entry && !entry->charged && begin_loading(cache, entry, 0, pages_in(size), range);
}

static bool write_at(int fd, uint64_t position, struct span bytes)
{
	return pwrite(fd, bytes.data, bytes.size, (off_t)position) == (ssize_t)bytes.size;
}

static struct error *fetch_exactly(const struct cached_file *file, uint64_t position, uint64_t size,
				   GByteArray **bytes)
{
	const struct cache_options *options = &file->cache->options;
	uint64_t object_size = 0;
	TRY(options->fetch(options->context, file->name, position, size, bytes, &object_size));
	if (object_size != file->base.size || (*bytes)->len != size)
		return error_new(ERROR_DAMAGED, "the object %s has changed its size", file->name);
	return NULL;
}

enum progress {
	RANGE_PRESENT,
	RANGE_LOADING,
	RANGE_NO_ROOM,
};

static enum progress begin_loading_next(Cache *cache, struct entry *entry, uint64_t *page,
					uint64_t end, struct page_range *range)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->lock);
	while (*page < end && entry->pages[*page] != PAGE_ABSENT) {
		if (entry->pages[*page] == PAGE_LOADING)
			g_cond_wait(&cache->loaded, &cache->lock);
		else
			++*page;
	}
	if (*page == end)
		return RANGE_PRESENT;
	return begin_loading(cache, entry, *page, MIN(end, *page + PAGES_PER_FETCH), range)
		       ? RANGE_LOADING
		       : RANGE_NO_ROOM;
}

static void count_read(Cache *cache, bool hit)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->lock);
	cache->hits += hit;
	cache->misses += !hit;
}

/* Brings a range into the entry's file, unless the bound or a full disk is in the way. */
static struct error *load(const struct cached_file *file, uint64_t position, uint64_t size,
			  bool *present)
{
	uint64_t page = position / PAGE;
	bool fetched = false;
	*present = false;
	for (bool room = file->entry != NULL; room; fetched = true) {
		struct page_range range;
		enum progress progress = begin_loading_next(file->cache, file->entry, &page,
							    pages_in(position + size), &range);
		*present = progress == RANGE_PRESENT;
		if (progress != RANGE_LOADING)
			break;
		g_autoptr(GByteArray) bytes = NULL;
		struct error *err = fetch_exactly(file, range.position, range.size, &bytes);
		room = !err && write_at(file->entry->fd, range.position, span_of_array(bytes));
		end_loading(file->cache, file->entry, range, room);
		TRY(err);
	}
	count_read(file->cache, *present && !fetched);
	return NULL;
}

static struct error *read_uncached(const struct cached_file *file, uint64_t position, uint8_t *out,
				   size_t size)
{
	for (size_t done = 0; done < size;) {
		g_autoptr(GByteArray) bytes = NULL;
		size_t step = MIN(size - done, (size_t)PAGES_PER_FETCH * PAGE);
		TRY(fetch_exactly(file, position + done, step, &bytes));
		memcpy(out + done, bytes->data, step);
		done += step;
	}
	return NULL;
}

static struct error *file_read_at(ObjectFile *base, uint64_t position, void *out, size_t size)
{
	const struct cached_file *file = (struct cached_file *)base;
	bool present = false;
	TRY(load(file, position, size, &present));
	return present ? fd_read_at(file->entry->fd, position, out, size, "its cached copy")
		       : read_uncached(file, position, out, size);
}

static void file_close(ObjectFile *base)
{
	struct cached_file *file = (struct cached_file *)base;
	entry_release(file->cache, file->entry);
	g_free(file->name);
	g_free(file);
}

/* The first page tells the object's size. It holds a segment's header, or most packs whole. */
static struct error *fetch_start(Cache *cache, const char *name, uint64_t *size,
				 struct entry **entry)
{
	g_autoptr(GByteArray) bytes = NULL;
	uint64_t wanted = cache->options.max_bytes >= PAGE ? PAGE : 1;
	TRY(cache->options.fetch(cache->options.context, name, 0, wanted, &bytes, size));
	if (*size > OBJECT_MAX)
		return error_new(ERROR_DAMAGED, "the object %s claims %" PRIu64 " bytes", name,
				 *size);
	count_read(cache, false);
	*entry = entry_find_or_create(cache, name, *size);
	struct page_range range;
	if (bytes->len == MIN(PAGE, *size) &&
	    begin_loading_start(cache, *entry, bytes->len, &range))
		end_loading(cache, *entry, range, write_at((*entry)->fd, 0, span_of_array(bytes)));
	return NULL;
}

struct error *cache_open_file(Cache *cache, const char *name, ObjectFile **out)
{
	struct entry *entry = entry_find(cache, name);
	uint64_t size = 0;
	if (!entry)
		TRY(fetch_start(cache, name, &size, &entry));
	struct cached_file *file = g_new(struct cached_file, 1);
	*file = (struct cached_file){
		.base = { entry ? entry->size : size, file_read_at, file_close },
		.cache = cache,
		.name = g_strdup(name),
		.entry = entry,
	};
	*out = &file->base;
	return NULL;
}

static struct error *copy_unnamed(const struct cached_file *file, int *fd)
{
	const size_t step = (size_t)PAGES_PER_FETCH * PAGE;
	g_autofree char *path = NULL;
	g_auto(Fd) copy = file_create(file->cache, &path);
	if (copy < 0)
		return error_errno(errno, "creating %s", path);
	unlink(path);
	for (uint64_t at = 0; at < file->base.size; at += step) {
		g_autoptr(GByteArray) bytes = NULL;
		TRY(fetch_exactly(file, at, MIN(step, file->base.size - at), &bytes));
		TRY(fd_write_all(copy, span_of_array(bytes), path));
	}
	if (lseek(copy, 0, SEEK_SET) < 0)
		return error_errno(errno, "rewinding %s", path);
	*fd = copy;
	copy = -1;
	return NULL;
}

struct error *cache_open_whole(Cache *cache, const char *name, int *fd)
{
	g_autoptr(ObjectFile) base = NULL;
	TRY(cache_open_file(cache, name, &base));
	const struct cached_file *file = (struct cached_file *)base;
	bool present = false;
	if (on_disk(base->size) <= cache->options.max_bytes)
		TRY(load(file, 0, base->size, &present));
	*fd = present && file->entry ? open(file->entry->path, O_RDONLY | O_CLOEXEC) : -1;
	return *fd < 0 ? copy_unnamed(file, fd) : NULL;
}

static bool write_parts(int fd, const struct span *parts, size_t count)
{
	uint64_t position = 0;
	for (size_t i = 0; i < count; position += parts[i++].size)
		if (!write_at(fd, position, parts[i]))
			return false;
	return true;
}

static bool write_from(int fd, int source, uint64_t size)
{
	off_t at = 0;
	if (lseek(fd, 0, SEEK_SET) < 0)
		return false;
	while ((uint64_t)at < size && sendfile(fd, source, &at, size - (uint64_t)at) > 0)
		;
	return (uint64_t)at == size;
}

void cache_add(Cache *cache, const char *name, uint64_t size, const struct span *parts,
	       size_t count, int fd)
{
	cache_evict(cache, name);
	/* One large segment must not evict everything else. */
	if (size > cache->options.max_bytes / 2)
		return;
	struct entry *entry = entry_find_or_create(cache, name, size);
	struct page_range range;
	if (begin_loading_start(cache, entry, size, &range))
		end_loading(cache, entry, range,
			    parts ? write_parts(entry->fd, parts, count)
				  : write_from(entry->fd, fd, size));
	entry_release(cache, entry);
}

void cache_evict(Cache *cache, const char *name)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->lock);
	struct entry *entry = g_hash_table_lookup(cache->entries, name);
	if (entry)
		entry_drop(cache, entry);
}

void cache_get_stats(Cache *cache, struct objects_stats *stats)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->lock);
	stats->cache_bytes = cache->charged;
	stats->cache_hits = cache->hits;
	stats->cache_misses = cache->misses;
}

static void remove_old_files(const char *path)
{
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	const char *name;
	while (directory && (name = g_dir_read_name(directory))) {
		g_autofree char *file = g_build_filename(path, name, NULL);
		if (g_str_has_suffix(name, FILE_SUFFIX))
			unlink(file);
	}
}

struct error *cache_open(const struct cache_options *options, Cache **out)
{
	TRY(directory_create(options->directory));
	if (options->max_bytes)
		remove_old_files(options->directory);
	Cache *cache = g_new0(Cache, 1);
	cache->options = *options;
	cache->options.directory = g_strdup(options->directory);
	cache->entries = g_hash_table_new(g_str_hash, g_str_equal);
	g_mutex_init(&cache->lock);
	g_cond_init(&cache->loaded);
	*out = cache;
	return NULL;
}

void cache_free(Cache *cache)
{
	while (cache->idle.length)
		entry_drop(cache, g_queue_peek_head(&cache->idle));
	g_hash_table_unref(cache->entries);
	g_cond_clear(&cache->loaded);
	g_mutex_clear(&cache->lock);
	g_free((char *)cache->options.directory);
	g_free(cache);
}
