#include "collector/catalog/migrations/migrations_private.h"

#include <inttypes.h>

#include "collector/catalog/migrations/list.h"

static const struct migration {
	const char *sql, *postgres_sql;
} migrations[] = { MIGRATION_LIST };

int64_t migrations_latest_version(void)
{
	return G_N_ELEMENTS(migrations);
}

struct error *migrations_check_version(int64_t version)
{
	if (version <= migrations_latest_version())
		return NULL;
	return error_new(ERROR_INVALID,
			 "it has version %" PRId64 " and this collector knows up to %" PRId64 ";"
			 " run the newer perfleet-collector that wrote it",
			 version, migrations_latest_version());
}

struct error *migrations_run(const struct migration_driver *driver, void *connection,
			     int64_t target, int64_t *found_version)
{
	g_autoptr(GString) script = g_string_new("");

	g_assert(target <= migrations_latest_version());
	TRY(driver->begin(connection, found_version));
	TRY(migrations_check_version(*found_version));
	for (int64_t version = MAX(*found_version, 0); version < target; version++) {
		g_string_append(script, migrations[version].sql);
		if (driver->is_postgres)
			g_string_append(script, migrations[version].postgres_sql);
	}
	if (script->len)
		TRY(driver->apply(connection, script, *found_version, target));
	return driver->commit(connection);
}
