/*
 * Finds files that perf report would confuse. It takes two functions for one if their files have
 * the same name and they have the same start and end, whatever the build-ids. The download maps
 * such a file at its offset_alias(), where symbols.tar lists its functions a second time.
 */
#pragma once

#include "collector/symbols/symbols.h"

typedef struct dso_collisions DsoCollisions;

DsoCollisions *dso_collisions_new(Symbols *symbols);
void dso_collisions_free(DsoCollisions *collisions);

/*
 * Announces a file that may be checked. Expected files of one name count as checked in the order
 * of these calls, so that the order of the checks makes no difference.
 */
void dso_collisions_expect(DsoCollisions *collisions, const struct module_id *module,
			   const char *path);

/* Whether a file with a module id collides with one that was checked earlier. Thread-safe. */
bool dso_collisions_check(DsoCollisions *collisions, const struct module_id *module,
			  const char *path);

size_t dso_collisions_memory(const DsoCollisions *collisions);
