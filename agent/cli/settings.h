/* What the flags and the configuration file say about a stream, whichever command makes it. */
#pragma once

#include "agent/delivery/delivery.h"

struct stream_settings {
	struct delivery_options delivery; /* its host is always set */
	json_t *labels;
	uint64_t chunk_bytes;
	uint64_t chunk_ns;
};
