#include "collector/symbols/source_writer.h"

#include "collector/segment/column.h"
#include "collector/segment/interner.h"

enum {
	TEXT_MAX = 16 << 10
};

struct draft_block {
	struct source_block block;
	uint32_t row_bytes;
};

struct source_writer {
	GByteArray *texts, *rows;
	GHashTable *text_positions;
	struct interner scopes;
	GArray *blocks;

	struct source_row last; /* in the latest block */
	unsigned block_rows;
	struct source_row pending; /* may still grow */
	uint32_t pending_size;
};

SourceWriter *source_writer_new(void)
{
	SourceWriter *writer = g_new(SourceWriter, 1);

	*writer = (SourceWriter){
		.texts = g_byte_array_new(),
		.rows = g_byte_array_new(),
		.text_positions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.scopes = interner_new(sizeof(struct source_scope)),
		.blocks = g_array_new(false, false, sizeof(struct draft_block)),
	};
	put_u8(writer->texts, 0);
	/* Unlike any real scope, so that none gets its number. */
	source_writer_scope(writer, &(struct source_scope){ .function = UINT32_MAX });
	return writer;
}

void source_writer_free(SourceWriter *writer)
{
	g_byte_array_unref(writer->texts);
	g_byte_array_unref(writer->rows);
	g_hash_table_unref(writer->text_positions);
	interner_clear(&writer->scopes);
	g_array_unref(writer->blocks);
	g_free(writer);
}

uint32_t source_writer_text(SourceWriter *writer, const char *text)
{
	if (!text || !*text)
		return 0;

	g_autofree char *cut = g_strndup(text, strnlen(text, TEXT_MAX));
	uint32_t position = GPOINTER_TO_UINT(g_hash_table_lookup(writer->text_positions, cut));
	if (position)
		return position;
	position = writer->texts->len;
	put_string(writer->texts, cut);
	g_hash_table_insert(writer->text_positions, g_steal_pointer(&cut),
			    GUINT_TO_POINTER(position));
	return position;
}

uint32_t source_writer_scope(SourceWriter *writer, const struct source_scope *scope)
{
	return interner_add(&writer->scopes, scope);
}

static struct draft_block *latest_block(const SourceWriter *writer)
{
	return &g_array_index(writer->blocks, struct draft_block, writer->blocks->len - 1);
}

static void put_pending(SourceWriter *writer)
{
	struct source_row row = writer->pending;

	if (!writer->pending_size)
		return;
	if (!writer->blocks->len || writer->block_rows == SOURCE_BLOCK_ROWS ||
	    latest_block(writer)->block.end != row.offset) {
		struct draft_block fresh = { { row.offset, row.offset, writer->rows->len } };

		g_array_append_val(writer->blocks, fresh);
		writer->last = (struct source_row){ 0 };
		writer->block_rows = 0;
	}
	put_varint(writer->rows, zigzag((uint64_t)row.scope - writer->last.scope));
	put_varint(writer->rows, zigzag((uint64_t)row.file - writer->last.file));
	put_varint(writer->rows, zigzag((uint64_t)row.line - writer->last.line));
	put_varint(writer->rows, writer->pending_size);
	writer->last = row;
	writer->block_rows++;

	struct draft_block *latest = latest_block(writer);
	latest->block.end += writer->pending_size;
	latest->row_bytes = writer->rows->len - latest->block.position;
}

void source_writer_row(SourceWriter *writer, struct source_row row, uint32_t size)
{
	struct source_row continued = writer->pending;

	continued.offset += writer->pending_size;
	if (memcmp(&continued, &row, sizeof(row)) == 0) {
		writer->pending_size += size;
		return;
	}
	put_pending(writer);
	writer->pending = row;
	writer->pending_size = size;
}

/* By start, and the longer first. */
static int compare_blocks(const void *first, const void *second)
{
	const struct source_block *a = first;
	const struct source_block *b = second;

	if (a->offset != b->offset)
		return a->offset < b->offset ? -1 : 1;
	return (a->end < b->end) - (a->end > b->end);
}

/* Every unit that uses a template describes the one copy of it that the linker kept. */
static void drop_covered_blocks(GArray *blocks)
{
	struct draft_block *all = (struct draft_block *)(void *)blocks->data;
	unsigned kept = 0;

	g_array_sort(blocks, compare_blocks);
	for (unsigned i = 0; i < blocks->len; i++) {
		if (!kept || all[i].block.end > all[kept - 1].block.end)
			all[kept++] = all[i];
	}
	g_array_set_size(blocks, kept);
}

void source_writer_finish(SourceWriter *writer, GByteArray *out)
{
	put_pending(writer);
	drop_covered_blocks(writer->blocks);

	const struct draft_block *blocks = (const struct draft_block *)(void *)writer->blocks->data;
	struct source_header head = { .blocks = writer->blocks->len,
				      .scopes = interner_count(&writer->scopes),
				      .text_bytes = writer->texts->len };
	size_t head_at = out->len;

	put_space(out, sizeof(head));
	for (unsigned i = 0; i < head.blocks; i++) {
		struct source_block block = blocks[i].block;

		block.position = head.row_bytes;
		put_bytes(out, &block, sizeof(block));
		head.row_bytes += blocks[i].row_bytes;
	}
	put_bytes(out, writer->scopes.items->data, head.scopes * sizeof(struct source_scope));
	for (unsigned i = 0; i < head.blocks; i++)
		put_bytes(out, writer->rows->data + blocks[i].block.position, blocks[i].row_bytes);
	put_span(out, span_of_array(writer->texts));
	memcpy(out->data + head_at, &head, sizeof(head));
}
