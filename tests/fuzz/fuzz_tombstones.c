#include "agent/delivery/tombstones.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(GByteArray) tombstones = NULL;
	g_autoptr(Error) err = tombstones_unpack((struct span){ data, size }, &tombstones);
	if (err)
		return 0;
	struct cursor input = cursor_over(span_of_array(tombstones));
	g_autoptr(Envelope) first = NULL;
	err = envelope_read(&input, &first);
	if (err)
		return 0;
	g_autoptr(GBytes) batch = tombstones_pack(NULL, first);
	g_autoptr(GByteArray) again = NULL;
	g_assert_null(tombstones_unpack(span_of_bytes(batch), &again));
	return 0;
}
