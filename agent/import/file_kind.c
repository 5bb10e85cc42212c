#include "agent/import/file_kind.h"

#include "shared/chunk/chunk.h"

struct signature {
	size_t offset;
	const char *magic;
	const char *description;
};

#define OLD_FORMAT                                                                                 \
	"in the PERFFILE format of perf before 3.4; convert it with `perf inject -i OLD -o NEW`"

static const struct signature signatures[] = {
	{ 0, "PERFFILE", OLD_FORMAT },
	{ 0, "ELIFFREP", OLD_FORMAT },
	{ 0, "\177ELF", "an ELF file (a program, a library or a core dump)" },
	{ 0, "\x1f\x8b", "compressed with gzip; pipe it through `gzip -dc`" },
	{ 0, "\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through `zstd -dc`" },
	{ 0, "\3757zXZ", "compressed with xz; pipe it through `xz -dc`" },
	{ 0, "BZh", "compressed with bzip2; pipe it through `bzip2 -dc`" },
	{ 0, "\x04\x22\x4d\x18", "compressed with LZ4; pipe it through `lz4 -dc`" },
	{ 0, "PK\3\4", "a zip archive; unpack it first" },
	{ 257, "ustar", "a tar archive; unpack it first" },
	{ 0, "DTiJ", "a jitdump file" },
	{ 0, "SIMPLEPERF", "the output of `simpleperf report-sample`; use the recording itself" },
	{ 0, "\x17\x08\x44tracing", "a trace.dat of trace-cmd" },
};

static bool has_magic(struct span prefix, size_t offset, const char *magic)
{
	size_t size = strlen(magic);
	return prefix.size >= offset + size && memcmp(prefix.data + offset, magic, size) == 0;
}

bool bytes_are_text(struct span bytes)
{
	for (size_t i = 0; i < bytes.size; i++) {
		uint8_t byte = bytes.data[i];
		if (byte < ' ' && !g_ascii_isspace(byte) && byte != '\033')
			return false;
	}
	return true;
}

static const char *file_kind_describe(struct span prefix)
{
	if (prefix.size == 0)
		return "empty";
	for (size_t i = 0; i < G_N_ELEMENTS(signatures); i++) {
		if (has_magic(prefix, signatures[i].offset, signatures[i].magic))
			return signatures[i].description;
	}
	if (bytes_are_text(prefix))
		return "text; use the file that `perf record` wrote, not what perf printed";
	return "of an unknown format, without the magic " PERF_MAGIC " at its start";
}

struct error *file_kind_check(struct span prefix)
{
	if (has_magic(prefix, 0, PERF_MAGIC) || has_magic(prefix, 0, PERF_MAGIC_SWAPPED) ||
	    chunk_has_magic(prefix))
		return NULL;
	return error_new(ERROR_INVALID, "not a perf.data: it is %s", file_kind_describe(prefix));
}
