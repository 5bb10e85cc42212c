#include "agent/delivery/spool_room.h"

#include <errno.h>
#include <inttypes.h>

#include "agent/delivery/host_clock.h"
#include "agent/delivery/tombstones.h"
#include "shared/chunk/chunk.h"
#include "shared/log.h"
#include "shared/units.h"

#define WARNING_INTERVAL_NS (60 * NS_PER_SECOND)

enum {
	BUNDLE_FULL_SIZE = 64 << 10, /* unpacked */
	BUNDLES_SEARCHED = 8,
	TOMBSTONES_RESERVE = 1 << 20, /* they may take this much, however small the bound */
};

void spool_room_warn(struct spool_room *room, struct error *err)
{
	uint64_t now = host_clock_now();
	if (!err || now < room->quiet_until) {
		error_free(err);
		return;
	}
	room->quiet_until = now + WARNING_INTERVAL_NS;
	log_as_warning(err);
}

bool spool_room_fits(const struct spool_room *room, uint64_t size)
{
	return spool_index_disk_bytes(&room->index) + spool_footprint(size) <= room->max_bytes;
}

struct error *spool_room_store(struct spool_room *room, const char *name, enum spool_kind kind,
			       GBytes *content)
{
	struct payload payload = payload_of_span(span_of_bytes(content));
	/* The claim comes before the file, or another agent could adopt it in between. */
	spool_index_claim(&room->index, name, 1);
	struct error *err = spool_dir_write(room->index.dir, name, &payload);
	if (!err)
		spool_index_add(&room->index, name, kind, payload.size, NULL);
	spool_index_claim(&room->index, name, -1);
	return err;
}

void spool_room_delete(struct spool_room *room, struct spool_entry *entry)
{
	if (!entry->memory)
		spool_room_warn(room, spool_dir_remove(room->index.dir, entry->name));
	spool_index_forget(&room->index, entry);
}

/* The stream's latest bundle and its tombstones, if that has room for one more. */
static struct spool_entry *find_open_bundle(struct spool_room *room, const char *stream_id,
					    GByteArray **tombstones)
{
	GList *link = room->index.queues[SPOOL_TOMBSTONES].tail;
	for (int i = 0; link && i < BUNDLES_SEARCHED; i++, link = link->prev) {
		struct spool_entry *entry = link->data;
		if (!g_str_has_prefix(entry->name, stream_id))
			continue;
		g_autoptr(GBytes) bundle = NULL;
		g_autoptr(GByteArray) unpacked = NULL;
		g_autoptr(Error) err = spool_index_read(&room->index, entry, &bundle);
		if (!err)
			err = tombstones_unpack(span_of_bytes(bundle), &unpacked);
		if (err || unpacked->len >= BUNDLE_FULL_SIZE)
			return NULL;
		*tombstones = g_steal_pointer(&unpacked);
		return entry;
	}
	return NULL;
}

void spool_room_bury(struct spool_room *room, const struct envelope *chunk)
{
	g_autoptr(GByteArray) earlier = NULL;
	const struct spool_entry *open = find_open_bundle(room, chunk->stream_id, &earlier);
	g_autofree char *open_name = open ? g_strdup(open->name) : NULL;
	g_autoptr(GBytes) bundle = tombstones_pack(earlier, chunk);

	/* The name changes with the content: whoever is sending the old bundle removes only that.
	 */
	g_autofree char *name = g_strdup_printf("%s-%016" PRIx64 "%s", chunk->stream_id,
						chunk_digest(span_of_bytes(bundle)),
						spool_kind_ending(SPOOL_TOMBSTONES));
	g_autoptr(Error) unwritten = spool_room_store(room, name, SPOOL_TOMBSTONES, bundle);
	if (unwritten)
		spool_index_add(&room->index, name, SPOOL_TOMBSTONES, g_bytes_get_size(bundle),
				bundle);
	struct spool_entry *replaced = open_name ? spool_index_find(&room->index, open_name) : NULL;
	if (replaced && (!unwritten || replaced->memory))
		spool_room_delete(room, replaced);
}

static void drop_chunk(struct spool_room *room, struct spool_entry *entry)
{
	g_autoptr(Envelope) envelope = NULL;
	g_autoptr(Error) unreadable = spool_index_read_envelope(&room->index, entry, &envelope);
	if (!unreadable)
		spool_room_bury(room, envelope);
	spool_room_delete(room, entry);
	if (unreadable && unreadable->errnum == ENOENT)
		return;
	room->dropped_chunks++;
	spool_room_warn(room, error_new(ERROR_NO_SPACE,
					"the spool %s is full: its oldest chunks are dropped, and"
					" counted as dropped_samples (--spool-max sets its size)",
					spool_dir_path(room->index.dir)));
}

static struct spool_entry *oldest_on_disk(const struct spool_room *room, enum spool_kind kind)
{
	for (GList *link = room->index.queues[kind].head; link; link = link->next) {
		struct spool_entry *entry = link->data;
		if (!entry->memory)
			return entry;
	}
	return NULL;
}

void spool_room_clear_refused(struct spool_room *room, uint64_t size)
{
	struct spool_entry *entry;
	while (!spool_room_fits(room, size) && (entry = oldest_on_disk(room, SPOOL_REFUSED)))
		spool_room_delete(room, entry);
}

void spool_room_make(struct spool_room *room, uint64_t size)
{
	spool_room_clear_refused(room, size);
	/* Without their tombstones, dropped chunks still show: as missing ones. */
	while (room->index.bytes[SPOOL_TOMBSTONES] > MAX(room->max_bytes / 3, TOMBSTONES_RESERVE))
		spool_room_delete(room, oldest_on_disk(room, SPOOL_TOMBSTONES));
	struct spool_entry *entry;
	while (!spool_room_fits(room, size) && (entry = oldest_on_disk(room, SPOOL_CHUNK)))
		drop_chunk(room, entry);
	while (!spool_room_fits(room, size) && (entry = oldest_on_disk(room, SPOOL_SYMBOLS)))
		spool_room_delete(room, entry);
}

bool spool_room_free_disk(struct spool_room *room, uint64_t size)
{
	uint64_t freed = 0;
	struct spool_entry *entry;
	while (freed < size && (entry = oldest_on_disk(room, SPOOL_CHUNK))) {
		freed += spool_footprint(entry->size);
		drop_chunk(room, entry);
	}
	return freed > 0;
}

void spool_room_trim_memory(struct spool_room *room, uint64_t max, const struct spool_entry *keep)
{
	GList *link = room->index.queues[SPOOL_CHUNK].head;
	while (link && room->index.memory_bytes > max) {
		struct spool_entry *entry = link->data;
		link = link->next;
		if (entry->memory && entry != keep)
			drop_chunk(room, entry);
	}
}
