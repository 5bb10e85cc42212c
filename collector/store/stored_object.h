/* Reads the packs and segments that the catalog lists. One that is missing counts as damaged. */
#pragma once

#include "collector/catalog/objects.h"
#include "collector/objects/objects.h"
#include "collector/segment/dictionary.h"

struct error *stored_object_open(Objects *objects, const char *name, ObjectFile **file);

/* Reads a chunk's file from a pack into out, and checks its digest. */
struct error *stored_object_read_chunk(Objects *objects, const char *name, uint64_t position,
				       uint64_t size, uint64_t digest, GByteArray *out);

/* Notes the modules of a new object's dictionary, whose symbol files therefore stay. */
struct error *stored_object_add_module_uses(Transaction *transaction,
					    const struct dictionary *dictionary, int64_t object);
