#include "collector/segment/segment.h"

#include <errno.h>

enum {
	SECTION_MAX_SIZE = 1 << 29
};

const struct field block_extent_fields[] = {
	RELATIVE_FIELD(struct block_extent, start_ns), RELATIVE_FIELD(struct block_extent, end_ns),
	RELATIVE_FIELD(struct block_extent, position), FIELD(struct block_extent, columns_size),
	FIELD(struct block_extent, records_size),      { 0 },
};

const struct field fleet_rollup_fields[] = {
	RELATIVE_FIELD(struct fleet_rollup, first_run),
	RELATIVE_FIELD(struct fleet_rollup, position),
	FIELD(struct fleet_rollup, size),
	FIELD(struct fleet_rollup, runs),
	{ 0 },
};

struct run_index *run_index_new(void)
{
	struct run_index *index = g_new0(struct run_index, 1);

	index->blocks = g_array_new(false, false, sizeof(struct block_extent));
	index->groups = g_array_new(false, false, sizeof(struct rollup_group));
	index->sideband_sums = g_array_new(false, false, sizeof(struct sideband_sum));
	return index;
}

void run_index_free(struct run_index *index)
{
	if (!index)
		return;
	g_array_unref(index->blocks);
	g_array_unref(index->groups);
	g_array_unref(index->sideband_sums);
	g_free(index);
}

struct segment_reader segment_reader_new(void)
{
	return (struct segment_reader){ NULL, codec_new(), g_byte_array_new() };
}

void segment_reader_clear(struct segment_reader *reader)
{
	g_clear_pointer(&reader->codec, codec_free);
	g_clear_pointer(&reader->section, g_byte_array_unref);
}

struct error *segment_read_bytes(ObjectFile *file, uint64_t position, uint64_t size,
				 GByteArray *out)
{
	if (size > SECTION_MAX_SIZE || position > INT64_MAX - size)
		return segment_malformed("the place of a section");

	struct error *err =
		object_file_read(file, position, g_byte_array_set_size(out, size)->data, size);
	if (err &&
	    (err->code == ERROR_INVALID || err->code == ERROR_NOT_FOUND || err->errnum == EIO))
		err->code = ERROR_DAMAGED;
	return err;
}

struct error *segment_read_section(struct segment_reader *reader, uint64_t position, uint64_t size,
				   struct cursor *content)
{
	TRY(segment_read_bytes(reader->file, position, size, reader->section));
	return section_open(span_of_array(reader->section), content);
}

static struct error *check_header(struct segment_reader *reader)
{
	TRY(segment_read_bytes(reader->file, 0, SEGMENT_HEADER_SIZE, reader->section));

	struct cursor header = cursor_over(span_of_array(reader->section));
	struct span magic = cursor_span(&header, strlen(SEGMENT_MAGIC));
	reader->is_folded = memcmp(magic.data, SUMS_SEGMENT_MAGIC, magic.size) == 0 ||
			    memcmp(magic.data, ROLLUP_FILE_MAGIC, magic.size) == 0;
	if ((!reader->is_folded && memcmp(magic.data, SEGMENT_MAGIC, magic.size) != 0) ||
	    cursor_u32(&header) != SEGMENT_VERSION)
		return error_new(ERROR_DAMAGED, "its header is not that of a segment of version %d",
				 SEGMENT_VERSION);
	return NULL;
}

static struct error *read_last_section(struct segment_reader *reader, bool dictionary,
				       struct cursor *content)
{
	const size_t footer_size = 2 * sizeof(uint64_t);

	TRY(check_header(reader));

	uint64_t end = object_file_size(reader->file) - footer_size;
	TRY(segment_read_bytes(reader->file, end, footer_size, reader->section));

	struct cursor footer = cursor_over(span_of_array(reader->section));
	uint64_t fleet_rollups_size = cursor_u64(&footer);
	uint64_t dictionary_size = cursor_u64(&footer);
	if (dictionary)
		return segment_read_section(reader, end - dictionary_size, dictionary_size,
					    content);
	return segment_read_section(reader, end - dictionary_size - fleet_rollups_size,
				    fleet_rollups_size, content);
}

static struct error *decode_dictionary(struct segment_reader *reader, struct cursor content,
				       struct dictionary **dictionary)
{
	TRY(dictionary_read(reader->codec, &content, dictionary));
	(*dictionary)->is_folded = reader->is_folded;
	return NULL;
}

struct error *segment_read_dictionary(struct segment_reader *reader, struct dictionary **dictionary)
{
	struct cursor content;

	TRY(read_last_section(reader, true, &content));
	return decode_dictionary(reader, content, dictionary);
}

struct error *segment_read_dictionary_with(struct segment_reader *reader, const char *text,
					   struct dictionary **dictionary)
{
	struct cursor content;
	bool found = false;

	TRY(read_last_section(reader, true, &content));
	TRY(dictionary_peek(reader->codec, content, text, &found));
	return found ? decode_dictionary(reader, content, dictionary) : NULL;
}

struct error *segment_read_list(struct segment_reader *reader, struct cursor *content)
{
	return read_last_section(reader, false, content);
}

struct error *segment_read_fleet_rollups(struct segment_reader *reader, GArray *fleet_rollups)
{
	struct cursor content;

	TRY(segment_read_list(reader, &content));
	return table_take(reader->codec, &content, fleet_rollups, fleet_rollup_fields);
}

struct error *segment_read_index(struct segment_reader *reader, uint64_t position, uint64_t size,
				 const struct block_bounds *bounds, struct run_index *index)
{
	struct cursor content;

	TRY(segment_read_section(reader, position, size, &content));
	index->rows_size = cursor_varint(&content);
	index->rows_position = position - index->rows_size;
	TRY(table_take(reader->codec, &content, index->blocks, block_extent_fields));
	return rollup_read_totals(reader->codec, &content, bounds, index->groups,
				  index->sideband_sums);
}

struct error *segment_read_rows(struct segment_reader *reader, const struct run_index *index,
				const struct block_bounds *bounds, GArray *rows)
{
	struct cursor content;

	TRY(segment_read_section(reader, index->rows_position, index->rows_size, &content));
	return rollup_read_rows(reader->codec, &content, bounds, index->groups, rows);
}

struct error *segment_read_block(struct segment_reader *reader, const struct block_extent *extent,
				 unsigned parts, const struct block_bounds *bounds,
				 struct block *block)
{
	struct cursor content;

	TRY(segment_read_section(reader, extent->position, extent->columns_size, &content));
	TRY(block_read_columns(reader->codec, &content, parts, bounds, block));
	return parts & BLOCK_RECORDS ? segment_read_records(reader, extent, bounds, block) : NULL;
}

struct error *segment_read_records(struct segment_reader *reader, const struct block_extent *extent,
				   const struct block_bounds *bounds, struct block *block)
{
	struct cursor content;

	TRY(segment_read_section(reader, extent->position + extent->columns_size,
				 extent->records_size, &content));
	return block_read_records(reader->codec, &content, bounds, block);
}
