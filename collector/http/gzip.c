#include "collector/http/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

enum {
	SMALLEST_WORTH_IT = 256,
	OUTPUT_STEP = 64 << 10,
	WITH_GZIP_HEADER = 16,
	DEFAULT_MEMORY_LEVEL = 8,
};

struct gzip {
	z_stream stream;
};

static bool accepts_gzip(const char *header)
{
	g_autofree char *lower = g_ascii_strdown(header, -1);
	g_auto(GStrv) codings = g_strsplit(lower, ",", -1);
	for (char **coding = codings; *coding; coding++) {
		const char *name = g_strstrip(*coding);
		if (strcspn(name, "; ") != strlen("gzip") || !g_str_has_prefix(name, "gzip"))
			continue;
		const char *weight = strstr(name, "q=");
		return !weight || g_ascii_strtod(weight + strlen("q="), NULL) > 0;
	}
	return false;
}

bool gzip_is_wanted(const char *accept_encoding, struct span start)
{
	static const uint8_t magic[] = { 0x1f, 0x8b };
	return accept_encoding && start.size >= SMALLEST_WORTH_IT &&
	       memcmp(start.data, magic, sizeof(magic)) != 0 && accepts_gzip(accept_encoding);
}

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
