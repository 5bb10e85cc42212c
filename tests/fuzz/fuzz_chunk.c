/* The input is tried as a file, as its LZ4 frame, and as the perf stream inside that. */
#include "shared/chunk/chunk.h"
#include "shared/chunk/lz4_frames.h"
#include "shared/perf/machine.h"

static void read_chunk(struct span file)
{
	g_autoptr(Chunk) chunk = NULL;
	g_autoptr(Error) err = chunk_open(file, &chunk);
	if (err || (err = chunk_verify(chunk)))
		return;

	/* What has been verified reads without an error. */
	g_autoptr(Machine) machine = machine_new();
	const struct span parts[] = { chunk->parts.head, chunk->parts.body };
	for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
		for (struct cursor records = cursor_over(parts[i]); cursor_left(&records);) {
			struct record record;
			g_assert_true(!record_next(&records, &record) &&
				      !machine_apply(machine, &record));
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { data, size };
	read_chunk(input);

	g_autoptr(Envelope) envelope = envelope_new();
	g_free(envelope->host);
	envelope->host = g_strdup("host");
	memset(envelope->stream_id, '0', STREAM_ID_SIZE);
	envelope->end_ns = UINT64_MAX;
	g_array_set_size(envelope->events, 1);

	g_autoptr(GByteArray) file = g_byte_array_new();
	envelope_write(file, envelope);
	size_t envelope_size = file->len;
	put_span(file, input);
	read_chunk(span_of_array(file));

	g_assert_null(lz4_frame_compress(g_byte_array_set_size(file, envelope_size), &input, 1));
	read_chunk(span_of_array(file));
	return 0;
}
