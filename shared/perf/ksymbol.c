#include "shared/perf/ksymbol.h"

#include <sys/mman.h>
#include <xxhash.h>

#include "shared/cursor.h"

enum {
	KSYMBOL_NAME_MAX = 512
};

bool ksymbol_parse(const struct record *record, struct ksymbol *ksymbol)
{
	if (record->type != PERF_RECORD_KSYMBOL)
		return false;
	struct cursor cursor = cursor_over(record->bytes);
	cursor_span(&cursor, RECORD_HEADER_SIZE);
	ksymbol->address = cursor_u64(&cursor);
	ksymbol->size = cursor_u32(&cursor);
	cursor_u16(&cursor); /* its type */
	uint16_t flags = cursor_u16(&cursor);
	ksymbol->name = cursor_string(&cursor);
	return ksymbol->address && ksymbol->size && *ksymbol->name &&
	       !(flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER);
}

void ksymbol_synthesize_mmap(GByteArray *out, const struct ksymbol *ksymbol)
{
	static const struct sample_id nobody = { PERF_NO_ID, PERF_NO_ID, PERF_NO_ID };
	g_autofree char *path = g_strdup_printf("[%.*s]", KSYMBOL_NAME_MAX, ksymbol->name);
	/* A program's name holds a hash of its instructions, so hosts that run it share the id. */
	XXH128_canonical_t hash;
	XXH128_canonicalFromHash(&hash, XXH3_128bits_withSeed(path, strlen(path), ksymbol->size));
	struct mmap_record mmap = {
		.misc = PERF_RECORD_MISC_KERNEL,
		.pid = PERF_NO_ID,
		.start = ksymbol->address,
		.size = ksymbol->size,
		.prot = PROT_READ | PROT_EXEC,
		.module = module_id_make(MODULE_BPF, hash.digest, sizeof(hash.digest)),
		.path = path,
	};
	mmap_record_write(out, &mmap, &nobody);
}
