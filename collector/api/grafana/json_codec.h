/* Converts the messages of querier.proto from and to protobuf's JSON, which browsers send. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "shared/bytes.h"
#include "shared/error.h"

static inline void protobuf_message_free(ProtobufCMessage *message)
{
	protobuf_c_message_free_unpacked(message, NULL);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProtobufCMessage, protobuf_message_free)

/* As for binary requests, a member that is not known is an error unless it is zero or empty. */
struct error *json_codec_read(const ProtobufCMessageDescriptor *type, struct span text,
			      ProtobufCMessage **message);

/* packed is an answer, in any number of parts. */
GBytes *json_codec_write(const ProtobufCMessageDescriptor *type, struct span packed);
