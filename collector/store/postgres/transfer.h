/* Copies a catalog between PostgreSQL and SQLite, but for what ties it to its place. */
#pragma once

#include "collector/store/catalog.h"

/* As catalog_copy(). */
struct error *postgres_copy_to_file(Catalog *postgres, const char *path);

/* Adds all rows of sqlite to the empty tables that a writing transaction sees. */
struct error *postgres_load(Transaction *postgres, Catalog *sqlite);
