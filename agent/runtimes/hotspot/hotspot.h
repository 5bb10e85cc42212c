/* The HotSpot runtime. Only fuzz targets need more than its struct runtime. */
#pragma once

#include "agent/runtimes/hotspot/vm_tables.h"

struct hotspot_build {
	struct vm_symbols symbols;
	uint64_t stub_list; /* 0 in a stripped file */
	unsigned major_version;
};

extern const struct runtime hotspot_runtime;
