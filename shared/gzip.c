#include "shared/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

enum {
	OUTPUT_STEP = 64 << 10,
	WITH_GZIP_HEADER = 16,
	DEFAULT_MEMORY_LEVEL = 8,
};

struct gzip {
	z_stream stream;
};

Gzip *gzip_new(void)
{
	Gzip *gzip = g_new0(Gzip, 1);
	if (deflateInit2(&gzip->stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + WITH_GZIP_HEADER,
			 DEFAULT_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
		g_error("out of memory");
	return gzip;
}

void gzip_free(Gzip *gzip)
{
	if (gzip)
		deflateEnd(&gzip->stream);
	g_free(gzip);
}

void gzip_append(Gzip *gzip, struct span part, bool last, GByteArray *out)
{
	z_stream *stream = &gzip->stream;
	stream->next_in = part.data;
	stream->avail_in = (uInt)part.size;
	do {
		stream->next_out = put_space(out, OUTPUT_STEP);
		stream->avail_out = OUTPUT_STEP;
		deflate(stream, last ? Z_FINISH : Z_NO_FLUSH);
		g_byte_array_set_size(out, out->len - stream->avail_out);
	} while (stream->avail_out == 0);
}
