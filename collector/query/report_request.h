/* What the routes that answer with a report's rows have in common. */
#pragma once

#include "collector/http/request.h"

enum report_format {
	REPORT_JSON,
	REPORT_TEXT,
	REPORT_CSV,
};

struct report_request {
	const char *by;
	uint64_t limit;
	unsigned format;
};

struct error *report_request_read(const Request *request, struct report_request *asked);

/* A key's value, as a number if the key has numbers. */
json_t *report_value_json(const char *key, const char *value);
