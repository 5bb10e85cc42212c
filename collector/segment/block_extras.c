#include "collector/segment/block_extras.h"

#include "shared/chunk/chunk.h"

struct block_extras {
	GPtrArray
		*chunks; /* of the block, with nothing but a preamble; one for each change of it */
	GArray *samples; /* struct sample_extras */
};

BlockExtras *block_extras_new(void)
{
	BlockExtras *extras = g_new(BlockExtras, 1);

	extras->chunks = g_ptr_array_new_with_free_func((GDestroyNotify)chunk_free);
	extras->samples = g_array_new(false, false, sizeof(struct sample_extras));
	return extras;
}

void block_extras_free(BlockExtras *extras)
{
	if (!extras)
		return;
	g_ptr_array_unref(extras->chunks);
	g_array_unref(extras->samples);
	g_free(extras);
}

size_t block_extras_memory(const BlockExtras *extras)
{
	return extras->samples->len * sizeof(struct sample_extras);
}

static const struct chunk *latest_chunk(const BlockExtras *extras)
{
	return extras->chunks->len ? extras->chunks->pdata[extras->chunks->len - 1] : NULL;
}

/* Makes the latest chunk one that has the events of the next chunk in records. */
static struct error *read_events(BlockExtras *extras, const struct block_chunk *stored,
				 struct cursor *records)
{
	struct cursor frame = cursor_over(cursor_span(records, stored->envelope_size));
	struct span preamble = cursor_span(records, stored->preamble_size);
	const struct chunk *latest = latest_chunk(extras);
	struct envelope *envelope = NULL;
	struct chunk *chunk = NULL;

	cursor_span(records,
		    (uint64_t)stored->head_size + stored->sidebands_size + stored->foreign_size);
	if (records->overrun)
		return segment_malformed("a block's records");
	if (!stored->samples || (latest && latest->storage->len == preamble.size &&
				 memcmp(latest->storage->data, preamble.data, preamble.size) == 0))
		return NULL;
	TRY(envelope_read(&frame, &envelope));

	GByteArray *storage = g_byte_array_new();
	put_span(storage, preamble);
	TRY(chunk_from_parts(envelope, storage,
			     &(struct chunk_parts){ .preamble = span_of_array(storage) }, &chunk));
	g_ptr_array_add(extras->chunks, chunk);
	return NULL;
}

static struct error *read_samples(BlockExtras *extras, const struct block *block, uint32_t first,
				  uint32_t past, struct cursor input)
{
	for (uint32_t i = first; i < past; i++) {
		const EventTable *events = latest_chunk(extras)->events;
		uint32_t event = block_counter_of(block, &block_samples(block)[i])->event;

		if (event >= event_table_count(events))
			return segment_malformed("a sample's event");

		struct sample sample = { .event = event_table_at(events, event) };
		if (sample_has_extras(&sample))
			block_take_extras(&input, &sample);
		g_array_index(extras->samples, struct sample_extras, i) =
			(struct sample_extras){ sample.event, sample.raw, sample.details,
						sample.page_sizes };
	}
	return input.overrun ? segment_malformed("a block's extras") : NULL;
}

struct error *block_extras_read(BlockExtras *extras, const struct block *block,
				struct sample_extras **of_samples)
{
	struct cursor records = cursor_over(span_of_array(block->records));
	struct cursor input = cursor_over(span_of_array(block->extras));

	if (extras->chunks->len > 1)
		g_ptr_array_remove_range(extras->chunks, 0, extras->chunks->len - 1);
	g_array_set_size(extras->samples, block->samples->len);
	for (uint32_t c = 0, first = 0; c < block->chunks->len; c++) {
		const struct block_chunk *stored = block_chunk_at(block, c);

		TRY(read_events(extras, stored, &records));
		TRY(read_samples(extras, block, first, first + stored->samples,
				 cursor_over(cursor_span(&input, stored->extras_size))));
		first += stored->samples;
	}
	*of_samples = (struct sample_extras *)(void *)extras->samples->data;
	return NULL;
}
