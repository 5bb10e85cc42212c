/* What the collector can be started to do. */
#pragma once

#include "collector/settings.h"

/* Until SIGTERM or SIGINT. Call it before any other thread exists. */
struct error *collector_serve(const CollectorSettings *settings);

/* Prints what is damaged. ERROR_DAMAGED if anything is. */
struct error *collector_verify(const CollectorSettings *settings);

/* Copies the data directory, which no collector may be using, to --catalog and --objects. */
struct error *collector_migrate(const CollectorSettings *settings);

/* Copies the data directory, which a collector may be using, to a new one. */
struct error *collector_backup(const CollectorSettings *settings);
