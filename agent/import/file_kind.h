/* Tells from its first bytes what a file is. */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

#define PERF_MAGIC_SWAPPED "2ELIFREP"

enum {
	FILE_KIND_PREFIX_SIZE = 512
};

/* Passes a perf.data of either byte order and a chunk. The error says what else it is. */
struct error *file_kind_check(struct span prefix);

/* Whether bytes could be lines that a program printed. */
bool bytes_are_text(struct span bytes);
