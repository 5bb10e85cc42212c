/* Reads the collector's flags and its --config file. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "collector/http/listener.h"
#include "collector/store/data_directory.h"

enum command {
	COMMAND_SERVE,
	COMMAND_VERIFY,
	COMMAND_BACKUP,
	COMMAND_COPY_TO_REMOTE, /* --migrate */
	COMMAND_HELP,
	COMMAND_VERSION,
};

typedef struct collector_settings {
	enum command command;
	char *config_path;
	char *data;
	char *backup_path;
	struct listen_address address;

	int64_t retain_ns;
	int64_t retain_sums_ns; /* 0 for as long as retain_ns */
	uint64_t max_disk;      /* 0 for no limit */
	uint64_t memory;
	struct remote_options remote;

	char *tokens_path;
	bool no_auth;
	GStrv allowed_hosts;
	char *certificate_path, *key_path;
	unsigned max_connections;
	int64_t client_timeout_ns;
	GStrv debuginfod_urls;
} CollectorSettings;

/* Flags win over the file. */
struct error *collector_settings_read(int argc, char **argv, CollectorSettings **settings);
void collector_settings_free(CollectorSettings *settings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CollectorSettings, collector_settings_free)

void collector_print_help(FILE *out);
