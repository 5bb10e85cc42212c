/* Declares the client's subcommands, which main.c dispatches to. */
#pragma once

#include "client/connection.h"

typedef struct error *command(const struct flags *flags, Connection *connection);

command command_hosts, command_stats, command_report, command_top, command_diff, command_download;
command command_streams, command_delete, command_threads, command_histogram;
command command_burst, command_bursts, command_cancel;
