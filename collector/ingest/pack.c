#include "collector/ingest/pack.h"

#include "shared/chunk/lz4_frames.h"

#define PACK_FRAME_MAGIC 0x184D2A52U
#define PACK_SIGNATURE "perfpack"
enum {
	PACK_VERSION = 1
};

static void put_header(GByteArray *out)
{
	size_t start = skippable_begin(out, PACK_FRAME_MAGIC);
	put_bytes(out, PACK_SIGNATURE, strlen(PACK_SIGNATURE));
	put_u32(out, PACK_VERSION);
	skippable_end(out, start);
}

struct error *pack_write(Store *store, Objects *objects, GPtrArray *uploads, int64_t deadline_us,
			 Pack *pack)
{
	g_autoptr(GByteArray) header = g_byte_array_new();
	put_header(header);
	g_autofree struct span *parts = g_new(struct span, uploads->len + 1);
	size_t count = 0;
	parts[count++] = span_of_array(header);
	*pack = (Pack){ .reservation = { store, SPACE_PACK }, .size = header->len };
	for (unsigned i = 0; i < uploads->len; i++) {
		Upload *upload = uploads->pdata[i];
		if (upload->envelope->dropped)
			continue;
		upload->position = pack->size;
		pack->size += upload->file.size;
		parts[count++] = upload->file;
	}
	if (count == 1)
		return NULL;
	TRY(reservation_grow(&pack->reservation, pack->size, deadline_us));
	pack->name = objects_new_name("packs");
	return objects_put(objects, pack->name, parts, count);
}

void pack_clear(Pack *pack)
{
	reservation_clear(&pack->reservation);
	g_clear_pointer(&pack->name, g_free);
}
