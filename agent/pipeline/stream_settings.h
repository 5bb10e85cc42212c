/*
 * Holds the settings of a stream that `record` and `import` share: delivery, labels and chunk
 * limits.
 */
#pragma once

#include "agent/delivery/delivery.h"

struct stream_settings {
	struct delivery_options delivery; /* its host is always set */
	json_t *labels;
	uint64_t chunk_bytes;
	uint64_t chunk_ns;
};
