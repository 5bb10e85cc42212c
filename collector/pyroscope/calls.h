/* The five calls of Grafana's Pyroscope data source. */
#pragma once

#include "collector/http/request.h"
#include "collector/pyroscope/querier.pb-c.h"

struct call {
	struct service *service;
	Request *request;
	const void *message; /* of the method's own type */
	GByteArray *answer;
};

typedef struct error *call_handler(const struct call *call);

call_handler call_profile_types;
call_handler call_label_names;
call_handler call_label_values;
call_handler call_select_series;
call_handler call_select_stacks;

/* Messages that follow each other read as one, so an answer may come in parts. */
static inline void call_answer(const struct call *call, const ProtobufCMessage *part)
{
	size_t size = protobuf_c_message_get_packed_size(part);

	if (size)
		protobuf_c_message_pack(part, put_space(call->answer, size));
}
