#include "agent/delivery/spool.h"

#include <errno.h>
#include <inttypes.h>

#include "agent/delivery/host_clock.h"
#include "agent/delivery/spool_room.h"
#include "shared/units.h"

#define POSTPONE_NS (60 * NS_PER_SECOND)

enum {
	DEFAULT_MAX_BYTES = 1 << 30,
	MEMORY_MAX_BYTES = 8 << 20,
	SCAN_REST_FACTOR = 100, /* watching other agents takes at most 1% of the time */
};

struct spool {
	SpoolDir *dir;

	GMutex lock;
	struct spool_room room;
	uint64_t next_scan;
	uint64_t refused_chunks, own_refused_chunks;

	GMutex figures_lock;
	struct spool_figures figures;
};

/* g_autoptr(LockedSpool) locked = spool_lock(spool); the figures are current once it ends. */
typedef Spool LockedSpool;

static LockedSpool *spool_lock(Spool *spool)
{
	g_mutex_lock(&spool->lock);
	return spool;
}

static void spool_unlock(LockedSpool *spool)
{
	const struct spool_index *index = &spool->room.index;
	struct spool_figures figures = {
		.bytes = spool_index_disk_bytes(index),
		.dropped_chunks = spool->room.dropped_chunks,
		.refused_chunks = spool->refused_chunks,
		.own_refused_chunks = spool->own_refused_chunks,
	};
	for (int kind = 0; kind < SPOOL_KIND_COUNT; kind++)
		figures.waiting[kind] = index->queues[kind].length - index->foreign[kind];
	g_mutex_lock(&spool->figures_lock);
	spool->figures = figures;
	g_mutex_unlock(&spool->figures_lock);
	g_mutex_unlock(&spool->lock);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LockedSpool, spool_unlock)

struct spool_figures spool_figures(Spool *spool)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&spool->figures_lock);
	return spool->figures;
}

struct error *spool_open(const struct delivery_options *options, Spool **spool)
{
	SpoolDir *dir;
	TRY(spool_dir_open(options->spool, &dir));
	g_autoptr(Spool) opened = g_new0(Spool, 1);
	opened->dir = dir;
	opened->room.max_bytes = options->spool_max ? options->spool_max : DEFAULT_MAX_BYTES;
	g_mutex_init(&opened->lock);
	g_mutex_init(&opened->figures_lock);
	spool_index_init(&opened->room.index, dir, options->take_all);

	g_autoptr(LockedSpool) locked = spool_lock(opened);
	TRY(spool_index_scan(&locked->room.index));
	*spool = g_steal_pointer(&opened);
	return NULL;
}

void spool_free(Spool *spool)
{
	if (!spool)
		return;
	spool_index_clear(&spool->room.index);
	spool_dir_free(spool->dir);
	g_mutex_clear(&spool->lock);
	g_mutex_clear(&spool->figures_lock);
	g_free(spool);
}

SpoolDir *spool_directory(const Spool *spool)
{
	return spool->dir;
}

/* An agent that has the spool to itself never lists it again. */
static void watch_other_agents(LockedSpool *spool)
{
	const struct spool_index *index = &spool->room.index;
	bool may_be_orphaned = index->foreign[SPOOL_CHUNK] || index->foreign[SPOOL_TOMBSTONES] ||
			       index->foreign[SPOOL_SYMBOLS];
	uint64_t start = host_clock_now();
	if (start < spool->next_scan || !(may_be_orphaned || spool_dir_changed(spool->dir)))
		return;
	spool_room_warn(&spool->room, spool_index_scan(&spool->room.index));
	spool->next_scan = start + (host_clock_now() - start) * SCAN_REST_FACTOR;
}

static struct error *store_without_loss(struct spool_room *room, const char *name, GBytes *file)
{
	uint64_t size = g_bytes_get_size(file);
	spool_room_clear_refused(room, size);
	bool others_wait =
		room->index.queues[SPOOL_CHUNK].length > room->index.foreign[SPOOL_CHUNK];
	if (!spool_room_fits(room, size) && others_wait)
		return error_new(ERROR_NO_SPACE, "the spool %s is full (--spool-max sets its size)",
				 spool_dir_path(room->index.dir));
	return spool_room_store(room, name, SPOOL_CHUNK, file);
}

static struct error *store_over_oldest(struct spool_room *room, const char *name, GBytes *file,
				       enum spool_overflow overflow)
{
	uint64_t size = g_bytes_get_size(file);
	if (spool_footprint(size) <= room->max_bytes)
		spool_room_make(room, size);
	if (!spool_room_fits(room, size))
		return error_new(ERROR_LIMIT,
				 "a chunk of %" PRIu64 " bytes does not fit into the spool %s:"
				 " raise --spool-max or lower --chunk-bytes",
				 size, spool_dir_path(room->index.dir));
	g_autoptr(Error) err = spool_room_store(room, name, SPOOL_CHUNK, file);
	bool disk_full = err && err->code == ERROR_NO_SPACE;
	if (disk_full && overflow == SPOOL_DROP && spool_room_free_disk(room, size))
		return spool_room_store(room, name, SPOOL_CHUNK, file);
	return g_steal_pointer(&err);
}

struct error *spool_add_chunk(Spool *spool, const struct envelope *envelope, GBytes *file,
			      enum spool_overflow overflow)
{
	g_autofree char *name = g_strdup_printf("%s-%010" PRIu64 "%s", envelope->stream_id,
						envelope->sequence, spool_kind_ending(SPOOL_CHUNK));
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	struct spool_room *room = &locked->room;
	watch_other_agents(locked);
	if (overflow == SPOOL_FAIL)
		return store_without_loss(room, name, file);

	const struct spool_entry *held = NULL;
	struct error *err = store_over_oldest(room, name, file, overflow);
	if (err) {
		spool_room_warn(room, err);
		held = spool_index_add(&room->index, name, SPOOL_CHUNK, g_bytes_get_size(file),
				       file);
	}
	if (overflow == SPOOL_HOLD)
		spool_room_trim_memory(room, MEMORY_MAX_BYTES, held);
	else
		spool_room_trim_memory(room, 0, NULL);
	if (held)
		spool_room_make(room, 0);
	return NULL;
}

char *spool_file_name(enum spool_kind kind, const char *key)
{
	return g_strconcat(key, spool_kind_ending(kind), NULL);
}

static struct error *check_share(Spool *spool, enum spool_kind kind, uint64_t size)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	const struct spool_room *room = &locked->room;
	watch_other_agents(locked);
	if (spool_room_fits(room, size) &&
	    room->index.bytes[kind] + spool_footprint(size) <= room->max_bytes / 2)
		return NULL;
	return error_new(ERROR_NO_SPACE, "no room in the spool (--spool-max sets its size)");
}

struct error *spool_add_file(Spool *spool, enum spool_kind kind, const char *key,
			     const struct payload *content)
{
	TRY(check_share(spool, kind, content->size));
	/* Chunks do not wait while a large file is written. */
	g_autofree char *name = spool_file_name(kind, key);
	TRY(spool_dir_write(spool->dir, name, content));
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	spool_index_add(&locked->room.index, name, kind, content->size, NULL);
	return NULL;
}

bool spool_keep_file(Spool *spool, enum spool_kind kind, const char *key)
{
	g_autofree char *name = spool_file_name(kind, key);
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	watch_other_agents(locked);
	struct spool_entry *entry = spool_index_find(&locked->room.index, name);
	if (entry)
		spool_index_set_foreign(&locked->room.index, entry, false);
	return entry != NULL;
}

char *spool_next(Spool *spool, enum spool_kind kind, bool oldest_first)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	const GQueue *queue = &locked->room.index.queues[kind];
	const struct spool_entry *best = NULL;
	uint64_t now = host_clock_now();
	for (const GList *link = oldest_first ? queue->head : queue->tail; link;
	     link = oldest_first ? link->next : link->prev) {
		const struct spool_entry *entry = link->data;
		if (entry->foreign)
			continue;
		if (entry->postponed_until <= now)
			return g_strdup(entry->name);
		if (!best || entry->postponed_until < best->postponed_until)
			best = entry;
	}
	return best ? g_strdup(best->name) : NULL;
}

void spool_postpone(Spool *spool, const char *name)
{
	spool_postpone_from(spool, name, host_clock_now());
}

void spool_postpone_from(Spool *spool, const char *name, uint64_t time)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	struct spool_entry *entry = spool_index_find(&locked->room.index, name);
	if (entry)
		entry->postponed_until = time + POSTPONE_NS;
}

struct error *spool_read(Spool *spool, const char *name, GBytes **content)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	struct spool_entry *entry = spool_index_find(&locked->room.index, name);
	if (!entry)
		return error_new(ERROR_NOT_FOUND, "%s is not in the spool", name);
	struct error *err = spool_index_read(&locked->room.index, entry, content);
	if (err && err->errnum == ENOENT)
		spool_index_forget(&locked->room.index, entry);
	return err;
}

void spool_remove(Spool *spool, const char *name)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	struct spool_index *index = &locked->room.index;
	struct spool_entry *entry = spool_index_find(index, name);
	if (!entry)
		return;
	/* Another agent may need these for chunks that go to another collector. */
	bool shared = entry->kind == SPOOL_SYMBOLS || entry->kind == SPOOL_CLOCK;
	if (shared && spool_index_claimed_by_other(index, name))
		spool_index_set_foreign(index, entry, true);
	else
		spool_room_delete(&locked->room, entry);
}

void spool_set_aside(Spool *spool, const char *name, const struct envelope *envelope)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	struct spool_room *room = &locked->room;
	struct spool_entry *entry = spool_index_find(&room->index, name);
	if (!entry)
		return;
	locked->refused_chunks++;
	locked->own_refused_chunks += entry->own;
	/* An import keeps its gap, so that importing the file again fills it. */
	if (envelope && !envelope->imported)
		spool_room_bury(room, envelope);

	g_autofree char *stem = g_strndup(name, strrchr(name, '.') - name);
	g_autofree char *new_name = spool_file_name(SPOOL_REFUSED, stem);
	uint64_t size = entry->size;
	bool on_disk = !entry->memory;
	spool_index_forget(&room->index, entry);
	if (!on_disk)
		return;
	struct error *err = spool_dir_rename(spool->dir, name, new_name);
	if (!err)
		spool_index_add(&room->index, new_name, SPOOL_REFUSED, size, NULL);
	spool_room_warn(room, err);
}

static void write_held(struct spool_room *room, enum spool_kind kind)
{
	/* Storing moves an entry to the end, so the walk goes the other way. */
	for (const GList *link = room->index.queues[kind].tail; link;) {
		const struct spool_entry *entry = link->data;
		link = link->prev;
		if (!entry->memory || (kind == SPOOL_CHUNK && !spool_room_fits(room, entry->size)))
			continue;
		g_autofree char *name = g_strdup(entry->name);
		spool_room_warn(room, spool_room_store(room, name, kind, entry->memory));
	}
}

void spool_settle(Spool *spool)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	if (locked->room.index.memory_bytes == 0)
		return;
	write_held(&locked->room, SPOOL_CHUNK);
	spool_room_trim_memory(&locked->room, 0, NULL);
	write_held(&locked->room, SPOOL_TOMBSTONES);
}

void spool_find_stream(Spool *spool, const char *stream_id, struct stream_state *state)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	const struct spool_index *index = &locked->room.index;
	*state = (struct stream_state){ 0 };
	uint64_t found = 0;
	uint64_t expected = UINT64_MAX;
	for (const GList *link = index->queues[SPOOL_CHUNK].head; link; link = link->next) {
		const struct spool_entry *entry = link->data;
		if (!g_str_has_prefix(entry->name, stream_id))
			continue;
		g_autoptr(Envelope) envelope = NULL;
		g_autoptr(Error) unreadable = spool_index_read_envelope(index, entry, &envelope);
		if (unreadable)
			continue;
		found += !entry->foreign;
		if (envelope->last)
			expected = envelope->sequence + 1;
		*state = (struct stream_state){ .known = true,
						.complete = found == expected,
						.cut_bytes = envelope->cut_bytes,
						.cut_ns = envelope->cut_ns,
						.whole_heads = envelope->whole_heads,
						.origin = envelope->origin };
	}
}
