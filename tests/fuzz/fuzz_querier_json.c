/* The input is the body of one of Grafana's calls, in JSON. What is read must pack and unpack. */
#include "collector/api/grafana/json_codec.h"
#include "collector/api/grafana/querier.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const ProtobufCMessageDescriptor *const types[] = {
		&querier__diff_request__descriptor,
		&querier__label_sets_request__descriptor,
		&querier__series_request__descriptor,
	};

	for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
		g_autoptr(ProtobufCMessage) message = NULL;
		g_autoptr(Error) err =
			json_codec_read(types[i], (struct span){ data, size }, &message);
		if (err)
			continue;

		g_autofree uint8_t *packed =
			g_malloc(protobuf_c_message_get_packed_size(message) + 1);
		size_t packed_size = protobuf_c_message_pack(message, packed);
		g_autoptr(ProtobufCMessage) again =
			protobuf_c_message_unpack(types[i], NULL, packed_size, packed);
		g_assert_nonnull(again);
	}
	return 0;
}
