/*
 * The agent's INI file. General keys stand before any section or in [agent], and labels may stand
 * in [labels]. Every other section is a group: some events, and their one speed.
 */
#pragma once

#include "agent/cli/flags.h"

struct error *config_file_read(const char *path, Flags *flags);
