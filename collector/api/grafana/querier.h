/*
 * Serves the calls of Grafana's Pyroscope data source and of its Profiles Drilldown, as unary calls
 * of the Connect protocol. querier.c decodes a call and its selection, and each method has a
 * call_handler.
 */
#pragma once

#include "collector/api/grafana/querier.pb-c.h"
#include "collector/api/service.h"
#include "collector/http/request.h"
#include "collector/query/exec/query.h"

#define TYPE_LABEL "__profile_type__"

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
call_handler call_label_sets;
call_handler call_stats;
call_handler call_diff;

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

/* Refuses a name that no selector of Grafana's can take. */
struct error *call_check_label_name(const char *name);

/* Appends to the answer. Protobuf reads concatenated messages as one, so it may come in parts. */
void call_answer(const struct call *call, const ProtobufCMessage *part);
