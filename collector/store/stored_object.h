/* Reads the packs and segments that the catalog lists. One that is missing counts as damaged. */
#pragma once

#include "collector/objects/objects.h"

struct error *stored_object_open(Objects *objects, const char *name, ObjectFile **file);

/* Reads a chunk's file from a pack into out, and checks its digest. */
struct error *stored_object_read_chunk(Objects *objects, const char *name, uint64_t position,
				       uint64_t size, uint64_t digest, GByteArray *out);
