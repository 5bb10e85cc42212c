#include "collector/ingest/batch.h"

#include "collector/ingest/entry.h"
#include "collector/store/inventory.h"
#include "collector/store/store.h"
#include "shared/chunk/frames.h"
#include "shared/log.h"

struct pack {
	Reservation room;
	char *name; /* NULL if the batch has only tombstones */
	uint64_t size;
	int64_t id;
	uint64_t chunks, samples; /* that the catalog took */
};

static void put_pack_header(GByteArray *out)
{
	size_t start = skippable_begin(out, PACK_FRAME_MAGIC);
	put_bytes(out, PACK_SIGNATURE, strlen(PACK_SIGNATURE));
	put_u32(out, PACK_VERSION);
	skippable_end(out, start);
}

static struct error *write_pack(struct service *service, GPtrArray *arrivals, struct pack *pack)
{
	g_autoptr(GByteArray) header = g_byte_array_new();
	put_pack_header(header);
	g_autofree struct span *parts = g_new(struct span, arrivals->len + 1);
	size_t count = 0;
	parts[count++] = span_of_array(header);
	pack->size = header->len;
	for (unsigned i = 0; i < arrivals->len; i++) {
		struct arrival *arrival = arrivals->pdata[i];
		if (arrival->envelope->dropped)
			continue;
		arrival->position = pack->size;
		pack->size += arrival->file.size;
		parts[count++] = arrival->file;
	}
	if (count == 1)
		return NULL;
	const struct arrival *oldest = arrivals->pdata[0];
	TRY(reservation_grow(&pack->room, pack->size, oldest->queued_us + ROOM_WAIT_US));
	pack->name = objects_new_name("packs");
	return objects_put(service->objects, pack->name, parts, count);
}

static struct error *enter_all(Transaction *transaction, GPtrArray *arrivals, struct pack *pack,
			       int64_t now_ns)
{
	if (pack->name) {
		TRY(inventory_admit(transaction, pack->name));
		TRY(transaction_get(
			transaction,
			"INSERT INTO objects (name, level, size, samples, first_arrival,"
			" last_arrival) VALUES ($1, 0, $2, 0, $3, $3) RETURNING id",
			SQL_ARGS(SQL_TEXT(pack->name), SQL_INT(pack->size), SQL_INT(now_ns)),
			&pack->id));
	}
	TRY(entries_add(transaction, arrivals, pack->id, now_ns));
	for (unsigned i = 0; i < arrivals->len; i++) {
		struct arrival *arrival = arrivals->pdata[i];
		if (arrival_is_new(arrival) && !arrival->envelope->dropped) {
			pack->chunks++;
			pack->samples += arrival_samples(arrival);
		}
	}
	if (!pack->name)
		return NULL;
	return transaction_run(transaction,
			       pack->chunks ? "UPDATE objects SET samples = $2 WHERE id = $1"
					    : "DELETE FROM objects WHERE id = $1",
			       SQL_ARGS(SQL_INT(pack->id), SQL_INT(pack->samples)), NULL, NULL);
}

static struct error *commit(Catalog *catalog, GPtrArray *arrivals, struct pack *pack,
			    bool *maybe_referenced)
{
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(enter_all(transaction, arrivals, pack, catalog_now(catalog, NULL)));
	TRY(transaction_wait(transaction));
	struct error *err = transaction_commit(transaction);
	*maybe_referenced = pack->chunks && !commit_did_not_fit(err);
	return err;
}

struct error *batch_store(struct service *service, GPtrArray *arrivals)
{
	struct pack pack = { .room = { service->store, ROOM_PACK } };
	bool maybe_referenced = false;
	struct error *err = write_pack(service, arrivals, &pack);
	if (!err)
		err = commit(service->catalog, arrivals, &pack, &maybe_referenced);

	if (pack.name && !maybe_referenced)
		log_as_warning(objects_delete(service->objects, pack.name));
	else if (pack.name && !err)
		store_note_pack(service->store, pack.size);
	reservation_clear(&pack.room);
	/* An emptied log lets the next commit through on a disk that has little room. */
	if (err && err->code == ERROR_NO_SPACE)
		error_free(catalog_trim(service->catalog));
	g_free(pack.name);
	return err;
}
