/*
 * Orders one burst for each name of an alert, on those of its hosts that have had none since it
 * began to fire. Collectors that get the same alerts at once order it once between them.
 */
#pragma once

#include "collector/bursts/bursts.h"

typedef struct alert_bursts AlertBursts;

/* settings has the groups and the length. All arguments must outlive it. */
AlertBursts *alert_bursts_new(Bursts *bursts, const BurstSpec *settings,
			      const struct burst_caller *caller);
void alert_bursts_free(AlertBursts *alerts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AlertBursts, alert_bursts_free)

/* host is borrowed. */
struct error *alert_bursts_add(AlertBursts *alerts, const char *alert_name, const char *host,
			       int64_t since_ns);

/* Appends the id of each new burst to ids. After an error, another call orders only the rest. */
struct error *alert_bursts_order(AlertBursts *alerts, json_t *ids);
