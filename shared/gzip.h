/* Compresses a stream of bytes in the gzip format, with zlib. */
#pragma once

#include "shared/bytes.h"

typedef struct gzip Gzip;

Gzip *gzip_new(void);
void gzip_free(Gzip *gzip);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Gzip, gzip_free)

/* May append nothing, unless this is the last part. */
void gzip_append(Gzip *gzip, struct span part, bool last, GByteArray *out);
