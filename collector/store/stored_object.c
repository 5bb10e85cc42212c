#include "collector/store/stored_object.h"

#include <inttypes.h>

#include "collector/segment/segment.h"
#include "shared/chunk/chunk.h"

struct error *stored_object_open(Objects *objects, const char *name, ObjectFile **file)
{
	struct error *err = objects_open_file(objects, name, file);

	if (!err || err->code != ERROR_NOT_FOUND)
		return err;
	error_free(err);
	return error_new(ERROR_DAMAGED, "its file is missing");
}

struct error *stored_object_read_chunk(Objects *objects, const char *name, uint64_t position,
				       uint64_t size, uint64_t digest, GByteArray *out)
{
	g_autoptr(ObjectFile) file = NULL;

	TRY(stored_object_open(objects, name, &file));
	TRY(segment_read_bytes(file, position, size, out));
	if (chunk_digest(span_of_array(out)) != digest)
		return error_new(ERROR_DAMAGED, "the chunk at byte %" PRIu64 " fails its checksum",
				 position);
	return NULL;
}

struct error *stored_object_add_module_uses(Transaction *transaction,
					    const struct dictionary *dictionary, int64_t object)
{
	for (uint32_t i = 0; i < interner_count(&dictionary->modules); i++) {
		const struct module_id *id = &dictionary_module(dictionary, i)->id;
		char hex[MODULE_HEX_SIZE];

		if (id->kind != MODULE_UNIDENTIFIED)
			TRY(catalog_add_module_use(transaction, object, module_id_hex(id, hex)));
	}
	return NULL;
}
