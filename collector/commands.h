/* The collector's commands. Each is in its own command_NAME.c. */
#pragma once

#include "collector/settings.h"

/* The default: serves the API until SIGTERM or SIGINT. Call it before any other thread exists. */
struct error *command_serve(const CollectorSettings *settings);

/* --verify: prints what is damaged. ERROR_DAMAGED if anything is. */
struct error *command_verify(const CollectorSettings *settings);

/* --backup: copies the data directory, which a collector may be using, to a new one. */
struct error *command_backup(const CollectorSettings *settings);

/*
 * --migrate: copies the data directory, which no collector may be using, to --catalog and
 * --objects. The migrations of the schema are in catalog/migrations/, and need no command.
 */
struct error *command_copy_to_remote(const CollectorSettings *settings);
