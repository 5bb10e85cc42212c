/* Copies a catalog between PostgreSQL and SQLite, without its pairing and its orphans. */
#pragma once

#include "collector/catalog/catalog.h"

/* As catalog_copy_to_file(). */
struct error *postgres_copy_to_file(Catalog *postgres, const char *path);
