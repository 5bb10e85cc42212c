/*
 * The input is a list of sections, each after its size in two bytes. They get their checksums, and
 * make a rollup file whose last three are a slice's index, the list of series and the dictionary.
 */
#include <sys/mman.h>

#include "collector/segment/rollup_file.h"
#include "shared/files.h"

enum {
	EVENTS = 2,
	DAY = 20000,
	LAST_SECTIONS = 3,
};

static struct error *read_file(struct segment_reader *reader, struct cell_extent slice)
{
	g_autoptr(Dictionary) dictionary = NULL;
	g_autoptr(SeriesList) list = NULL;

	TRY(segment_read_dictionary(reader, &dictionary));
	TRY(rollup_file_read_series(reader, &list));

	struct block_bounds bounds = block_bounds_of(dictionary, EVENTS);
	return rollup_file_verify_slice(reader, &bounds, list->series->len, DAY, slice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over((struct span){ data, size });
	struct cell_extent last[LAST_SECTIONS] = { 0 };
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	g_auto(SegmentReader) reader = segment_reader_new();
	g_autoptr(ObjectFile) file = NULL;
	int fd = memfd_create("rollups", MFD_CLOEXEC);

	put_bytes(bytes, ROLLUP_FILE_MAGIC, strlen(ROLLUP_FILE_MAGIC));
	put_u32(bytes, SEGMENT_VERSION);
	while (cursor_left(&input)) {
		size_t start = bytes->len;

		put_span(bytes, cursor_span(&input, cursor_u16(&input)));
		section_seal(bytes, start);
		last[0] = last[1];
		last[1] = last[2];
		last[2] = (struct cell_extent){ start, bytes->len - start };
	}
	put_u64(bytes, last[1].size);
	put_u64(bytes, last[2].size);

	struct error *err = fd_write_all(fd, span_of_array(bytes), "the input")
				    ?: object_file_from_fd(fd, &file);
	g_assert(!err);
	reader.file = file;
	error_free(read_file(&reader, last[0]));
	return 0;
}
