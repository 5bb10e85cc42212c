/* Stores the pods that a chunk lists, in the transaction that commits the chunk. */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/segment/time_map.h"
#include "shared/chunk/envelope.h"

enum {
	/* Once a host has listed so many pods in an hour, further ones stay without names. */
	PODS_PER_HOUR_MAX = 10000,
	/* So do further containers of a pod. Each restart of one counts. */
	POD_CONTAINER_ROWS_MAX = 16384,
};

typedef struct pod_update PodUpdate;

/* NULL if the envelope, which must last, has no pods. The other functions then do nothing. */
PodUpdate *pod_update_new(int64_t host, const struct envelope *envelope);
void pod_update_free(PodUpdate *update);

/* Needs the host's lock. Call transaction_wait() between these two. */
struct error *pod_update_prefetch(PodUpdate *update, Transaction *transaction);
struct error *pod_update_write(PodUpdate *update, Transaction *transaction,
			       const struct time_map *map);
