/* The input is tried as a frame, and as the JSON text of one, where no checksum is in the way. */
#include <xxhash.h>

#include "shared/chunk/envelope.h"
#include "shared/chunk/lz4_frames.h"
#include "shared/chunk/pods.h"

/* What a reader takes from an accepted entry makes an entry that is accepted too. */
static void check_pods(json_t *pods)
{
	g_autoptr(json_t) again = json_array();
	for (size_t i = 0; i < json_array_size(pods); i++) {
		struct pod_entry entry = pods_at(pods, i);
		g_assert_cmpint(json_array_append_new(again, pod_entry_pack(&entry)), ==, 0);
	}
	g_assert_null(pods_check(again));
}

static GByteArray *read_and_write(struct span frame)
{
	struct cursor input = cursor_over(frame);
	g_autoptr(Envelope) envelope = NULL;
	g_autoptr(Error) err = envelope_read(&input, &envelope);
	if (err)
		return NULL;
	check_pods(envelope->pods);
	GByteArray *out = g_byte_array_new();
	envelope_write(out, envelope);
	return out;
}

static void check_round_trip(struct span frame)
{
	g_autoptr(GByteArray) once = read_and_write(frame);
	if (!once)
		return;
	g_autoptr(GByteArray) twice = read_and_write(span_of_array(once));
	g_assert_true(twice && span_equal(span_of_array(once), span_of_array(twice)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(GByteArray) frame = g_byte_array_new();
	size_t start = skippable_begin(frame, ENVELOPE_FRAME_MAGIC);
	put_bytes(frame, "perfleet", strlen("perfleet"));
	put_u32(frame, ENVELOPE_VERSION);
	put_bytes(frame, data, size);
	put_u64(frame, XXH3_64bits(frame->data + start, frame->len - start));
	skippable_end(frame, start);

	check_round_trip((struct span){ data, size });
	check_round_trip(span_of_array(frame));
	return 0;
}
