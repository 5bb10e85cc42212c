#include "agent/delivery/spool.h"

#include <errno.h>
#include <inttypes.h>

#include "agent/delivery/tombstones.h"
#include "agent/host/host_clock.h"
#include "shared/chunk/chunk.h"
#include "shared/log.h"
#include "shared/units.h"

#define POSTPONE_NS (60 * NS_PER_SECOND)
#define WARNING_INTERVAL_NS (60 * NS_PER_SECOND)

enum {
	DEFAULT_MAX_BYTES = 1 << 30,
	MEMORY_MAX_BYTES = 8 << 20,
	SCAN_REST_FACTOR = 100,     /* watching other agents takes at most 1% of the time */
	BATCH_FULL_SIZE = 64 << 10, /* unpacked */
	BATCHES_SEARCHED = 8,
	TOMBSTONES_RESERVE = 1 << 20, /* they may take this much, however small the bound */
};

struct spool {
	SpoolDir *dir;

	GMutex lock;
	struct spool_index index;
	uint64_t max_bytes;
	uint64_t quiet_until; /* no warning before then */
	uint64_t next_scan;
	uint64_t dropped_chunks, refused_chunks, own_refused_chunks;

	GMutex stats_lock;
	struct spool_stats stats;
};

/* g_autoptr(LockedSpool) locked = spool_lock(spool); the statistics are current once it ends. */
typedef Spool LockedSpool;

static LockedSpool *spool_lock(Spool *spool)
{
	g_mutex_lock(&spool->lock);
	return spool;
}

static void spool_unlock(LockedSpool *spool)
{
	const struct spool_index *index = &spool->index;
	struct spool_stats stats = {
		.bytes = spool_index_disk_bytes(index),
		.dropped_chunks = spool->dropped_chunks,
		.refused_chunks = spool->refused_chunks,
		.own_refused_chunks = spool->own_refused_chunks,
	};
	for (int kind = 0; kind < SPOOL_KIND_COUNT; kind++)
		stats.waiting[kind] = index->queues[kind].length - index->external[kind];
	g_mutex_lock(&spool->stats_lock);
	spool->stats = stats;
	g_mutex_unlock(&spool->stats_lock);
	g_mutex_unlock(&spool->lock);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LockedSpool, spool_unlock)

struct spool_stats spool_stats(Spool *spool)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&spool->stats_lock);
	return spool->stats;
}

struct error *spool_open(const struct delivery_options *options, Spool **spool)
{
	SpoolDir *dir;
	TRY(spool_dir_open(options->spool, &dir));
	g_autoptr(Spool) opened = g_new0(Spool, 1);
	opened->dir = dir;
	opened->max_bytes = options->spool_max ? options->spool_max : DEFAULT_MAX_BYTES;
	g_mutex_init(&opened->lock);
	g_mutex_init(&opened->stats_lock);
	spool_index_init(&opened->index, dir, options->take_all);

	g_autoptr(LockedSpool) locked = spool_lock(opened);
	TRY(spool_index_scan(&locked->index));
	*spool = g_steal_pointer(&opened);
	return NULL;
}

void spool_free(Spool *spool)
{
	if (!spool)
		return;
	spool_index_clear(&spool->index);
	spool_dir_free(spool->dir);
	g_mutex_clear(&spool->lock);
	g_mutex_clear(&spool->stats_lock);
	g_free(spool);
}

SpoolDir *spool_directory(const Spool *spool)
{
	return spool->dir;
}

/* Logs and frees err, but at most one a minute. */
static void warn_sparingly(LockedSpool *spool, struct error *err)
{
	uint64_t now = host_clock_now();
	if (!err || now < spool->quiet_until) {
		error_free(err);
		return;
	}
	spool->quiet_until = now + WARNING_INTERVAL_NS;
	log_as_warning(err);
}

static bool fits(const LockedSpool *spool, uint64_t size)
{
	return spool_index_disk_bytes(&spool->index) + spool_footprint(size) <= spool->max_bytes;
}

/* Writes the file and adds it to the index. */
static struct error *store_file(LockedSpool *spool, const char *name, enum spool_kind kind,
				GBytes *content)
{
	struct payload payload = payload_of_span(span_of_bytes(content));
	/* The claim comes before the file, or another agent could adopt it in between. */
	spool_index_claim(&spool->index, name, 1);
	struct error *err = spool_dir_write(spool->index.dir, name, &payload);
	if (!err)
		spool_index_add(&spool->index, name, kind, payload.size, NULL);
	spool_index_claim(&spool->index, name, -1);
	return err;
}

/* Removes the entry and its file. */
static void delete_entry(LockedSpool *spool, struct spool_entry *entry)
{
	if (!entry->memory)
		warn_sparingly(spool, spool_dir_remove(spool->index.dir, entry->name));
	spool_index_forget(&spool->index, entry);
}

/* The stream's latest batch and its tombstones, if that has room for one more. */
static struct spool_entry *find_open_batch(LockedSpool *spool, const char *stream_id,
					   GByteArray **tombstones)
{
	GList *link = spool->index.queues[SPOOL_TOMBSTONES].tail;
	for (int i = 0; link && i < BATCHES_SEARCHED; i++, link = link->prev) {
		struct spool_entry *entry = link->data;
		if (!g_str_has_prefix(entry->name, stream_id))
			continue;
		g_autoptr(GBytes) batch = NULL;
		g_autoptr(GByteArray) unpacked = NULL;
		g_autoptr(Error) err = spool_index_read(&spool->index, entry, &batch);
		if (!err)
			err = tombstones_unpack(span_of_bytes(batch), &unpacked);
		if (err || unpacked->len >= BATCH_FULL_SIZE)
			return NULL;
		*tombstones = g_steal_pointer(&unpacked);
		return entry;
	}
	return NULL;
}

/* Keeps a tombstone of the chunk: on disk if it can, else in memory. */
static void add_tombstone(LockedSpool *spool, const struct envelope *chunk)
{
	g_autoptr(GByteArray) earlier = NULL;
	const struct spool_entry *open = find_open_batch(spool, chunk->stream_id, &earlier);
	g_autofree char *open_name = open ? g_strdup(open->name) : NULL;
	g_autoptr(GBytes) batch = tombstones_pack(earlier, chunk);

	/* The name changes with the content: whoever is sending the old batch removes only that. */
	g_autofree char *name = g_strdup_printf("%s-%016" PRIx64 "%s", chunk->stream_id,
						chunk_digest(span_of_bytes(batch)),
						spool_kind_ending(SPOOL_TOMBSTONES));
	g_autoptr(Error) unwritten = store_file(spool, name, SPOOL_TOMBSTONES, batch);
	if (unwritten)
		spool_index_add(&spool->index, name, SPOOL_TOMBSTONES, g_bytes_get_size(batch),
				batch);
	struct spool_entry *replaced =
		open_name ? spool_index_find(&spool->index, open_name) : NULL;
	if (replaced && (!unwritten || replaced->memory))
		delete_entry(spool, replaced);
}

static void drop_chunk(LockedSpool *spool, struct spool_entry *entry)
{
	g_autoptr(Envelope) envelope = NULL;
	g_autoptr(Error) unreadable = spool_index_read_envelope(&spool->index, entry, &envelope);
	if (!unreadable)
		add_tombstone(spool, envelope);
	delete_entry(spool, entry);
	if (unreadable && unreadable->errnum == ENOENT)
		return;
	spool->dropped_chunks++;
	warn_sparingly(spool, error_new(ERROR_NO_SPACE,
					"the spool %s is full: its oldest chunks are dropped, and"
					" counted as dropped_samples (--spool-max sets its size)",
					spool_dir_path(spool->index.dir)));
}

static struct spool_entry *oldest_on_disk(const LockedSpool *spool, enum spool_kind kind)
{
	for (GList *link = spool->index.queues[kind].head; link; link = link->next) {
		struct spool_entry *entry = link->data;
		if (!entry->memory)
			return entry;
	}
	return NULL;
}

/* Removes chunks that were set aside, the oldest first, until size more bytes fit. */
static void evict_refused(LockedSpool *spool, uint64_t size)
{
	struct spool_entry *entry;
	while (!fits(spool, size) && (entry = oldest_on_disk(spool, SPOOL_REFUSED)))
		delete_entry(spool, entry);
}

/* Removes refused chunks and then drops the oldest others, until size more bytes fit. */
static void evict_oldest(LockedSpool *spool, uint64_t size)
{
	evict_refused(spool, size);
	/* Without their tombstones, dropped chunks still show: as missing ones. */
	while (spool->index.bytes[SPOOL_TOMBSTONES] > MAX(spool->max_bytes / 3, TOMBSTONES_RESERVE))
		delete_entry(spool, oldest_on_disk(spool, SPOOL_TOMBSTONES));
	struct spool_entry *entry;
	while (!fits(spool, size) && (entry = oldest_on_disk(spool, SPOOL_CHUNK)))
		drop_chunk(spool, entry);
	while (!fits(spool, size) && (entry = oldest_on_disk(spool, SPOOL_SYMBOLS)))
		delete_entry(spool, entry);
}

/* Drops the oldest chunks on disk until they have freed size bytes. False if there are none. */
static bool evict_for_full_disk(LockedSpool *spool, uint64_t size)
{
	uint64_t freed = 0;
	struct spool_entry *entry;
	while (freed < size && (entry = oldest_on_disk(spool, SPOOL_CHUNK))) {
		freed += spool_footprint(entry->size);
		drop_chunk(spool, entry);
	}
	return freed > 0;
}

/* Drops the oldest chunks that are only in memory, except keep, until they take at most max. */
static void evict_from_memory(LockedSpool *spool, uint64_t max, const struct spool_entry *keep)
{
	GList *link = spool->index.queues[SPOOL_CHUNK].head;
	while (link && spool->index.memory_bytes > max) {
		struct spool_entry *entry = link->data;
		link = link->next;
		if (entry->memory && entry != keep)
			drop_chunk(spool, entry);
	}
}

/* An agent that has the spool to itself never lists it again. */
static void watch_other_agents(LockedSpool *spool)
{
	const struct spool_index *index = &spool->index;
	bool may_be_orphaned = index->external[SPOOL_CHUNK] || index->external[SPOOL_TOMBSTONES] ||
			       index->external[SPOOL_SYMBOLS];
	uint64_t start = host_clock_now();
	if (start < spool->next_scan || !(may_be_orphaned || spool_dir_changed(spool->dir)))
		return;
	warn_sparingly(spool, spool_index_scan(&spool->index));
	spool->next_scan = start + (host_clock_now() - start) * SCAN_REST_FACTOR;
}

static struct error *store_without_loss(LockedSpool *spool, const char *name, GBytes *file)
{
	uint64_t size = g_bytes_get_size(file);
	evict_refused(spool, size);
	bool others_wait =
		spool->index.queues[SPOOL_CHUNK].length > spool->index.external[SPOOL_CHUNK];
	if (!fits(spool, size) && others_wait)
		return error_new(ERROR_NO_SPACE, "the spool %s is full (--spool-max sets its size)",
				 spool_dir_path(spool->index.dir));
	return store_file(spool, name, SPOOL_CHUNK, file);
}

static struct error *store_over_oldest(LockedSpool *spool, const char *name, GBytes *file,
				       enum spool_overflow overflow)
{
	uint64_t size = g_bytes_get_size(file);
	if (spool_footprint(size) <= spool->max_bytes)
		evict_oldest(spool, size);
	if (!fits(spool, size))
		return error_new(ERROR_LIMIT,
				 "a chunk of %" PRIu64 " bytes does not fit into the spool %s:"
				 " raise --spool-max or lower --chunk-bytes",
				 size, spool_dir_path(spool->index.dir));
	g_autoptr(Error) err = store_file(spool, name, SPOOL_CHUNK, file);
	bool disk_full = err && err->code == ERROR_NO_SPACE;
	if (disk_full && overflow == SPOOL_DROP && evict_for_full_disk(spool, size))
		return store_file(spool, name, SPOOL_CHUNK, file);
	return g_steal_pointer(&err);
}

struct error *spool_add_chunk(Spool *spool, const struct envelope *envelope, GBytes *file,
			      enum spool_overflow overflow)
{
	g_autofree char *name = g_strdup_printf("%s-%010" PRIu64 "%s", envelope->stream_id,
						envelope->sequence, spool_kind_ending(SPOOL_CHUNK));
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	watch_other_agents(locked);
	if (overflow == SPOOL_FAIL)
		return store_without_loss(locked, name, file);

	const struct spool_entry *held = NULL;
	struct error *err = store_over_oldest(locked, name, file, overflow);
	if (err) {
		warn_sparingly(locked, err);
		held = spool_index_add(&locked->index, name, SPOOL_CHUNK, g_bytes_get_size(file),
				       file);
	}
	if (overflow == SPOOL_HOLD)
		evict_from_memory(locked, MEMORY_MAX_BYTES, held);
	else
		evict_from_memory(locked, 0, NULL);
	if (held)
		evict_oldest(locked, 0);
	return NULL;
}

char *spool_file_name(enum spool_kind kind, const char *key)
{
	return g_strconcat(key, spool_kind_ending(kind), NULL);
}

static struct error *check_share(Spool *spool, enum spool_kind kind, uint64_t size)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	watch_other_agents(locked);
	if (fits(locked, size) &&
	    locked->index.bytes[kind] + spool_footprint(size) <= locked->max_bytes / 2)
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
	spool_index_add(&locked->index, name, kind, content->size, NULL);
	return NULL;
}

bool spool_keep_file(Spool *spool, enum spool_kind kind, const char *key)
{
	g_autofree char *name = spool_file_name(kind, key);
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	watch_other_agents(locked);
	struct spool_entry *entry = spool_index_find(&locked->index, name);
	if (entry)
		spool_index_set_external(&locked->index, entry, false);
	return entry != NULL;
}

char *spool_next(Spool *spool, enum spool_kind kind, bool oldest_first)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	const GQueue *queue = &locked->index.queues[kind];
	const struct spool_entry *best = NULL;
	uint64_t now = host_clock_now();
	for (const GList *link = oldest_first ? queue->head : queue->tail; link;
	     link = oldest_first ? link->next : link->prev) {
		const struct spool_entry *entry = link->data;
		if (entry->external)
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
	struct spool_entry *entry = spool_index_find(&locked->index, name);
	if (entry)
		entry->postponed_until = time + POSTPONE_NS;
}

struct error *spool_read(Spool *spool, const char *name, GBytes **content)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	struct spool_entry *entry = spool_index_find(&locked->index, name);
	if (!entry)
		return error_new(ERROR_NOT_FOUND, "%s is not in the spool", name);
	struct error *err = spool_index_read(&locked->index, entry, content);
	if (err && err->errnum == ENOENT)
		spool_index_forget(&locked->index, entry);
	return err;
}

void spool_remove(Spool *spool, const char *name)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	struct spool_index *index = &locked->index;
	struct spool_entry *entry = spool_index_find(index, name);
	if (!entry)
		return;
	/* Another agent may need these for chunks that go to another collector. */
	bool shared = entry->kind == SPOOL_SYMBOLS || entry->kind == SPOOL_CLOCK;
	if (shared && spool_index_claimed_by_other(index, name))
		spool_index_set_external(index, entry, true);
	else
		delete_entry(locked, entry);
}

void spool_set_aside(Spool *spool, const char *name, const struct envelope *envelope)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	struct spool_entry *entry = spool_index_find(&locked->index, name);
	if (!entry)
		return;
	locked->refused_chunks++;
	locked->own_refused_chunks += entry->own;
	/* An import keeps its gap, so that importing the file again fills it. */
	if (envelope && !envelope->imported)
		add_tombstone(locked, envelope);

	g_autofree char *stem = g_strndup(name, strrchr(name, '.') - name);
	g_autofree char *new_name = spool_file_name(SPOOL_REFUSED, stem);
	uint64_t size = entry->size;
	bool on_disk = !entry->memory;
	spool_index_forget(&locked->index, entry);
	if (!on_disk)
		return;
	struct error *err = spool_dir_rename(spool->dir, name, new_name);
	if (!err)
		spool_index_add(&locked->index, new_name, SPOOL_REFUSED, size, NULL);
	warn_sparingly(locked, err);
}

static void write_held(LockedSpool *spool, enum spool_kind kind)
{
	/* Storing moves an entry to the end, so the walk goes the other way. */
	for (const GList *link = spool->index.queues[kind].tail; link;) {
		const struct spool_entry *entry = link->data;
		link = link->prev;
		if (!entry->memory || (kind == SPOOL_CHUNK && !fits(spool, entry->size)))
			continue;
		g_autofree char *name = g_strdup(entry->name);
		warn_sparingly(spool, store_file(spool, name, kind, entry->memory));
	}
}

void spool_flush_memory(Spool *spool)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	if (locked->index.memory_bytes == 0)
		return;
	write_held(locked, SPOOL_CHUNK);
	evict_from_memory(locked, 0, NULL);
	write_held(locked, SPOOL_TOMBSTONES);
}

bool spool_holds_stream(Spool *spool, const char *stream_id)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	for (const GList *link = locked->index.queues[SPOOL_CHUNK].tail; link; link = link->prev)
		if (g_str_has_prefix(((const struct spool_entry *)link->data)->name, stream_id))
			return true;
	return false;
}

void spool_find_stream(Spool *spool, const char *stream_id, struct stream_state *state)
{
	g_autoptr(LockedSpool) locked = spool_lock(spool);
	const struct spool_index *index = &locked->index;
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
		found += !entry->external;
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
