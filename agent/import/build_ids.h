/* The build-ids that a recording lists by file name, for mappings that carry none themselves. */
#pragma once

#include "shared/perf/sideband.h"

typedef struct build_ids BuildIds;

BuildIds *build_ids_new(void);
void build_ids_free(BuildIds *ids);

bool build_ids_is_empty(const BuildIds *ids);

/* Reads BUILD_ID records, headers included, to the end of entries. */
struct error *build_ids_read(BuildIds *ids, struct cursor *entries);

/* Sets the module of an unidentified mapping, unless its file is listed with no id or several. */
void build_ids_identify(const BuildIds *ids, struct mmap_record *mmap);
