/* Finds the hosts whose chunks are arriving. */
#pragma once

#include "collector/catalog/bursts.h"

/* For each host's name, *hosts has a JSON array with the labels of each of its live streams. */
struct error *live_hosts_read(Transaction *transaction, int64_t now_ns, GHashTable **hosts);
