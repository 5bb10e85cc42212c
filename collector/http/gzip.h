/* The gzip content coding. */
#pragma once

#include "shared/bytes.h"

typedef struct gzip Gzip;

/* Whether an answer that starts so should be compressed for a client with this Accept-Encoding. */
bool gzip_is_wanted(const char *accept_encoding, struct span start);

Gzip *gzip_new(void);
void gzip_free(Gzip *gzip);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Gzip, gzip_free)

/* May append nothing, unless this is the last part. */
void gzip_append(Gzip *gzip, struct span part, bool last, GByteArray *out);
