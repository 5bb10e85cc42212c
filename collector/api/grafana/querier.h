/*
 * Serves the five calls of Grafana's Pyroscope data source, as unary calls of the Connect protocol.
 * querier.c decodes a call and its selection, and each method has a call_handler.
 */
#pragma once

#include "collector/api/grafana/querier.pb-c.h"
#include "collector/api/service.h"
#include "collector/http/request.h"
#include "collector/query/exec/query.h"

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

/* The fields with which a call selects samples. */
struct call_selection {
	int64_t start_ms, end_ms; /* 0 for no bound */
	char *const *selectors;
	size_t selector_count;
	const char *type; /* the profile type, or NULL */
};

struct error *call_read_selection(const struct call *call, const struct call_selection *fields,
				  struct selection **selection);

/* Reads the selection and plans a query for it. */
struct error *call_open_query(const struct call *call, const struct call_selection *fields,
			      struct query **query);

/* Appends to the answer. Protobuf reads concatenated messages as one, so it may come in parts. */
void call_answer(const struct call *call, const ProtobufCMessage *part);
