/* A thread that stores the final counts of bursts that have ended, and deletes old ones. */
#pragma once

#include "collector/catalog/catalog.h"

typedef struct upkeep Upkeep;

Upkeep *upkeep_new(Catalog *catalog);
void upkeep_free(Upkeep *upkeep);
