/*
 * Looks up the build-ids that a recording lists by file name, for mappings that carry none
 * themselves.
 */
#pragma once

#include "shared/perf/sideband.h"

typedef struct build_ids BuildIds;

BuildIds *build_ids_new(void);
void build_ids_free(BuildIds *ids);

bool build_ids_is_empty(const BuildIds *ids);

/* Reads BUILD_ID records, headers included, to the end of entries. */
struct error *build_ids_read(BuildIds *ids, struct cursor *entries);

/* Call this for every mapping of the recording, with its time, in any order. */
void build_ids_add_mapping(BuildIds *ids, const struct mmap_record *mmap);

/*
 * The id of a mapping's file. Unidentified if that is listed with none or several, or if another
 * file was mapped from its path later: perf lists what it finds there at the end.
 */
struct module_id build_ids_find(const BuildIds *ids, const struct mmap_record *mmap);
