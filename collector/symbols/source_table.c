#include "collector/symbols/source_table.h"

#include "collector/segment/column.h"

/* A table comes from a process that has read an untrusted file, so every use of it is checked. */
struct parts {
	struct span blocks, scopes, rows, texts;
};

static bool parts_read(struct span table, struct parts *parts)
{
	struct cursor cursor = cursor_over(table);
	struct source_header head;

	cursor_copy(&cursor, &head, sizeof(head));
	parts->blocks = cursor_array(&cursor, head.blocks, sizeof(struct source_block));
	parts->scopes = cursor_array(&cursor, head.scopes, sizeof(struct source_scope));
	parts->rows = cursor_span(&cursor, head.row_bytes);
	parts->texts = cursor_span(&cursor, head.text_bytes);
	return parts->texts.size && parts->texts.data[parts->texts.size - 1] == '\0';
}

static const char *text_at(const struct parts *parts, uint32_t position)
{
	return position < parts->texts.size ? (const char *)parts->texts.data + position : "";
}

static struct source_block block_at(const struct parts *parts, size_t index)
{
	struct source_block block;

	memcpy(&block, parts->blocks.data + index * sizeof(block), sizeof(block));
	return block;
}

/* All zeros if there is none. */
static struct source_row row_find(const struct parts *parts, uint32_t offset)
{
	size_t low = 0, high = parts->blocks.size / sizeof(struct source_block);
	struct source_row row = { 0 };

	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (block_at(parts, middle).offset <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == 0 || offset >= block_at(parts, low - 1).end)
		return row;

	struct cursor cursor = cursor_over(parts->rows);
	cursor_span(&cursor, block_at(parts, low - 1).position);
	row.offset = block_at(parts, low - 1).offset;
	for (unsigned i = 0; i < SOURCE_BLOCK_ROWS && row.offset <= offset; i++) {
		row.scope += unzigzag(cursor_varint(&cursor));
		row.file += unzigzag(cursor_varint(&cursor));
		row.line += unzigzag(cursor_varint(&cursor));
		row.offset += cursor_varint(&cursor);
	}
	return row;
}

unsigned source_table_find(struct span table, uint64_t offset,
			   struct source_frame frames[INLINE_DEPTH_MAX])
{
	struct parts parts;

	if (offset > UINT32_MAX || !parts_read(table, &parts))
		return 0;

	struct source_row row = row_find(&parts, offset);
	if (!row.scope && !row.line)
		return 0;

	unsigned first = INLINE_DEPTH_MAX;
	do {
		struct source_scope scope = { 0 };

		if (row.scope < parts.scopes.size / sizeof(scope))
			memcpy(&scope, parts.scopes.data + row.scope * sizeof(scope),
			       sizeof(scope));
		frames[--first] = (struct source_frame){ text_at(&parts, scope.function),
							 text_at(&parts, row.file), row.line,
							 scope.start_line };
		row = (struct source_row){ 0, scope.parent, scope.call_file, scope.call_line };
	} while (row.scope && first);
	memmove(frames, frames + first, (INLINE_DEPTH_MAX - first) * sizeof(*frames));
	return INLINE_DEPTH_MAX - first;
}
