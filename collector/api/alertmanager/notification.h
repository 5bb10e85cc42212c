/*
 * Reads the body that Alertmanager posts to a webhook. It holds one alert at a time, since a group
 * may have thousands.
 */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"
#include "shared/json.h"

enum {
	NOTIFICATION_MAX_SIZE = 32 << 20,
	ALERT_MAX_SIZE = 1 << 20, /* and of any other field of the body */
};

struct alert {
	json_t *labels;
	int64_t starts_ns; /* INT64_MAX if it does not say */
};

/* NULL if the alert has no such label, or an empty one. */
const char *alert_label(const struct alert *alert, const char *name);

typedef struct error *alert_handler(void *context, const struct alert *alert);

/* Calls handler for each alert that fires. *truncated counts those that the sender left out. */
struct error *notification_read(struct span body, alert_handler *handler, void *context,
				int64_t *truncated);
